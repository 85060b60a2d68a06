// Starts a gateway, uses it, and checks its status page as an operator would see it.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { chromium } from "playwright-core";

const [browserPath, toolmux, filesystem, memory] = process.argv.slice(2);
const { HOME: home, PAGE_SCREENSHOTS: screenshots } = process.env;
const markup = `"><img src=x onerror=alert(1)><script>alert(2)</script></pre></details>`;

writeFileSync(join(home, "notes.txt"), "Buy milk.");
const config = {
  mcpServers: {
    files: { command: process.execPath, args: [filesystem, "."] },
    memory: { command: process.execPath, args: [memory], env: { MEMORY_FILE_PATH: join(home, "memory.jsonl") } },
    billing: { command: "sh", args: ["-c", "echo 'cannot reach the database at db:5432' >&2; exit 1"] },
  },
  auth: { callers: { ann: { token: "made-up-for-ann", tools: ["*"] }, ci: { token: "made-up-for-ci", tools: ["files/*"] } } },
};
const save = () => writeFileSync(join(home, "config.json"), JSON.stringify(config));
save();
const gateway = spawn(toolmux, ["serve", "-c", join(home, "config.json"), "--addr", "127.0.0.1:8080", "--admin", "127.0.0.1:9090", "--admin-content"]);
let log = "";
gateway.stderr.on("data", (data) => (log += data));
async function logged(text) {
  while (!log.includes(text)) await once(gateway.stderr, "data", { signal: AbortSignal.timeout(120_000) });
}

const clients = [];
async function connect(name, caller) {
  const client = new Client({ name, version: "1" });
  const requestInit = { headers: { Authorization: `Bearer made-up-for-${caller}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL("http://127.0.0.1:8080/mcp"), { requestInit }));
  clients.push(client);
  return (tool, args) => client.callTool({ name: tool, arguments: args }).catch(() => {});
}

const browser = await chromium.launch({ executablePath: browserPath });
try {
  await logged("name=files state=connected");
  await logged("name=memory state=connected");
  const editor = await connect("editor", "ann");
  const nightly = await connect("nightly-job", "ci");
  await editor("files_read_text_file", { path: "notes.txt" });
  await nightly("files_read_text_file", { path: "/srv/report.txt" });
  for (let i = 0; i < 20; i++) await editor("memory_read_graph", {}); // which push the failure off the first page

  const stranger = await browser.newContext({ httpCredentials: { username: "any", password: "made-up-for-ci" } });
  assert.equal((await (await stranger.newPage()).goto("http://127.0.0.1:9090/")).status(), 403);

  // The page's policy forbids scripts. Without it, only the escaping is on trial.
  const operator = await browser.newContext({ httpCredentials: { username: "any", password: "made-up-for-ann" }, bypassCSP: true });
  const page = await operator.newPage();
  page.setDefaultTimeout(120_000);
  const dialogs = [];
  page.on("dialog", (dialog) => dialogs.push(dialog.message()) && dialog.dismiss());
  const fits = async () => assert.equal(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth), 0, "the page scrolls sideways");

  for (const width of [400, 1000, 1400]) {
    await page.setViewportSize({ width, height: 1000 });
    await page.goto("http://127.0.0.1:9090/");
    assert.doesNotMatch(await page.innerText("main"), /Access denied/);
    await page.click("text=Failed calls");
    await page.waitForURL(/outcome=failed/);
    await page.click(".call summary");
    assert.match(await page.innerText(".call[open] dl"), /Access denied[^]*"path": "\/srv\/report.txt"[^]*by ci \(nightly-job\)/);
    await fits();
    if (screenshots) await page.screenshot({ path: join(screenshots, `${width}.png`), fullPage: true, clip: { x: 0, y: 0, width, height: width < 1000 ? 2000 : 1300 } });
  }

  config.mcpServers[markup] = { command: "sh", args: ["-c", 'echo "$0" >&2; exit 1', markup] };
  save();
  await logged("msg=reloaded");
  await logged("</details>\" state=failed");
  const odd = await connect(markup + "x".repeat(300), "ann");
  await odd(markup, {});
  await odd("files_read_text_file", { path: markup });
  await page.setViewportSize({ width: 400, height: 1000 });
  await page.goto("http://127.0.0.1:9090/?" + new URLSearchParams({ q: markup, from: markup, call: markup }));
  await page.evaluate(() => document.querySelectorAll("details").forEach((details) => (details.open = true)));
  for (const place of ["td a b", "td.note pre", ".call code b", ".call pre.bad", "#clients + .card", "#tools h2"]) {
    assert.ok((await page.locator(place).allTextContents()).some((text) => text.includes(markup)), `${place} lacks the text`);
  }
  assert.match((await page.locator(".instance pre").allInnerTexts()).join(), /Secure MCP Filesystem Server running on stdio/);
  assert.equal(await page.inputValue("[name=call]"), markup);
  assert.deepEqual([await page.locator("img, script").count(), dialogs], [0, []]);
  await fits();
} catch (error) {
  console.error(log);
  throw error;
} finally {
  await browser.close();
  await Promise.all(clients.map((client) => client.close()));
  gateway.kill();
  await once(gateway, "exit");
}
