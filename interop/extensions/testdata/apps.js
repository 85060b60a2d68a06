// Makes the requests that a host of MCP Apps makes, for the official system monitor.
import assert from "node:assert/strict";
import { test } from "node:test";
import { connect, gateway, newEra, oldEra, server } from "./clients.js";

const monitor = server("mcp-system-monitor-server", "--stdio");
const host = { capabilities: { extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } } } };
const poll = { name: "poll-system-stats", arguments: {} }; // as the page has it built in

// Calls the app's tool, reads its page, and makes the page's call. Returns what does not change from one moment to the next.
async function useApp(client, prefix, pageCall = poll) {
  const tools = (await client.listTools()).tools.filter((tool) => tool.name.startsWith(prefix));
  const show = tools.find((tool) => tool.name === prefix + "get-system-info");
  const uri = show._meta.ui.resourceUri;
  assert.match(uri, /^ui:\/\//);
  assert.equal(show._meta["ui/resourceUri"], uri);
  assert.ok((await client.listResources()).resources.some((resource) => resource.uri === uri));
  const { content, structuredContent } = await client.callTool({ name: show.name, arguments: {} });
  const [page] = (await client.readResource({ uri })).contents;
  assert.equal(page.uri, uri);
  assert.ok(page.text.includes(poll.name));
  const stats = await client.callTool(pageCall);
  assert.ok(stats.structuredContent.memory.usedBytes > 0);
  const plain = tools.map(({ name, execution, ...rest }) => ({ name: name.slice(prefix.length), ...rest }));
  const seen = { tools: plain, content, structuredContent, page, stats: Object.keys(stats.structuredContent) };
  return { uri, seen: JSON.parse(JSON.stringify(seen).replaceAll(uri, "URI")) };
}

for (const era of [oldEra, newEra]) {
  test(era, async (t) => {
    const direct = await useApp(await connect(t, era, monitor, host), "");

    for (const transport of ["HTTP", "stdio"]) {
      await t.test(`alone, on ${transport}`, async (t) => {
        const client = await connect(t, era, await gateway(t, transport, { a: monitor }), host);
        assert.equal(client.getNegotiatedProtocolVersion?.() ?? oldEra, era);
        assert.deepEqual(await useApp(client, "a_"), direct);
      });
    }

    await t.test("beside a copy", async (t) => {
      const to = await gateway(t, "HTTP", { a: monitor, b: monitor });
      const client = await connect(t, era, to, host);
      const b = await useApp(client, "b_");
      assert.deepEqual(b.seen, direct.seen);
      assert.notEqual(b.uri, direct.uri);

      // Once both pages are open in one client, nothing says which of them a call is from.
      assert.deepEqual(await useApp(client, "a_", { ...poll, name: "a_" + poll.name }), direct);
      await assert.rejects(client.callTool(poll), /could be any of a_poll-system-stats, b_poll-system-stats/);

      for (const name of ["a", "b"]) {
        assert.deepEqual((await useApp(await connect(t, era, { url: `${to.url}/${name}` }, host), "")).seen, direct.seen);
      }

      const plain = await connect(t, era, to);
      assert.deepEqual((await plain.listTools()).tools.map((tool) => tool.name), ["a_get-system-info", "b_get-system-info"]);
      await assert.rejects(plain.callTool(poll), /unknown tool/);
    });
  });
}
