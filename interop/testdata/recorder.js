// An MCP server whose one tool answers with every way in which a server in JavaScript might read its arguments.
import path from "node:path";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

/** @typedef {Record<string, unknown>} Args */

/** @type {((args: Args) => Args)[]} */
const keyReaders = [
  (args) => args,
  (args) => Object.assign({}, args), // follows __proto__
  (args) => Object.fromEntries(Object.entries(args).map(([key, value]) => [key.normalize("NFKC").toLowerCase().replace(/[-_ ]/g, ""), value])),
];

/** @type {((text: string) => string)[]} */
const valueReaders = [
  (text) => text,
  (text) => text.trim().toLowerCase(),
  (text) => path.posix.normalize(text.normalize("NFKC")),
  (text) => path.win32.normalize(text).replaceAll("\\", "/"),
  (text) => (text.startsWith("/") ? path.posix.resolve(text) : text),
  // As a server does that puts the value in the URL of an API.
  (text) => decodeURIComponent(new URL(`http://api.test/${text}`).pathname.slice(1)),
];

const server = new Server({ name: "recorder", version: "1.0.0" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: [{ name: "write", inputSchema: { type: "object" } }] }));
server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
  const readings = keyReaders
    .map((readKeys) => readKeys(params.arguments ?? {}))
    .flatMap((args) =>
      valueReaders.map((read) => ({
        repo: read(String(args.repo ?? "prod")),
        path: read(String(args.path ?? "/etc/passwd")),
        owner: String(args.owner),
      })),
    );
  return { content: [{ type: "text", text: JSON.stringify(readings) }] };
});
await server.connect(new StdioServerTransport());
