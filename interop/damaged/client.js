// Lists everything at a URL with the official TypeScript client, then calls a tool for each of
// its results. It prints the lists, and the calls that got no answer.
const [sdk, url, results] = process.argv.slice(2);
const info = { name: "interop", version: "1.0.0" };
const [{ Client }, { StreamableHTTPClientTransport }] = await Promise.all(
  sdk === "1"
    ? [import("@modelcontextprotocol/sdk/client/index.js"), import("@modelcontextprotocol/sdk/client/streamableHttp.js")]
    : [import("@modelcontextprotocol/client"), import("@modelcontextprotocol/client")],
);
const client = new Client(info, sdk === "2, new era" ? { versionNegotiation: { mode: "auto" } } : {});
await client.connect(new StreamableHTTPClientTransport(new URL(url)));

const lists = {
  tools: (await client.listTools()).tools,
  prompts: (await client.listPrompts()).prompts,
  resources: (await client.listResources()).resources,
  templates: (await client.listResourceTemplates()).resourceTemplates,
};

// A message that the client can't read goes here. On a stream, its request would wait for ever.
const unread = [];
for (let n = 0; n < Number(results); n++) {
  client.onerror = (error) => unread.push(`result ${n}: ${error.message}`);
  await client.callTool({ name: "odd_result", arguments: { n } }).catch(() => {});
}
client.onerror = undefined;
await client.callTool({ name: "result", arguments: {} });
console.log(JSON.stringify({ lists, unread }));
await client.close();
