// Takes steps with the official TypeScript client. It reads a job from standard
// input and prints a visit; tour_test.go defines both.
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const { sdk, target, answers, steps } = await json(process.stdin);
const info = { name: "interop", version: "1.0.0" };
const capabilities = { elicitation: { form: {}, url: {} }, sampling: {} };

// Version 1 speaks the old era, and names a message by its schema.
async function version1() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const types = await import("@modelcontextprotocol/sdk/types.js");
  return {
    ...(await import("@modelcontextprotocol/sdk/client/stdio.js")),
    ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
    client: new Client(info, { capabilities }),
    key: (method) => Object.values(types).find((schema) => schema?.shape?.method?.value === method),
  };
}

// Version 2 speaks the new era to a server that can.
async function version2() {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  return {
    ...(await import("@modelcontextprotocol/client/stdio")),
    StreamableHTTPClientTransport,
    client: new Client(info, { capabilities, versionNegotiation: { mode: "auto" } }),
    key: (method) => method,
  };
}

const { client, key, StdioClientTransport, StreamableHTTPClientTransport } = await [version1, version2][sdk - 1]();

let events = [];
for (const method of ["notifications/progress", "notifications/resources/updated"]) {
  client.setNotificationHandler(key(method), ({ params }) => void events.push(params));
}
for (const method of ["elicitation/create", "sampling/createMessage"]) {
  client.setRequestHandler(key(method), ({ params }) => {
    events.push(params);
    return answers[params.mode === "url" ? "url" : method];
  });
}

const transport = target.url
  ? new StreamableHTTPClientTransport(new URL(target.url))
  : new StdioClientTransport({ ...target, env: { ...process.env, ...target.env } });
await client.connect(transport);
const era = client.getNegotiatedProtocolVersion?.() ?? "2025-11-25";

const send = {
  "tools/list": () => client.listTools(),
  "tools/call": (params) => client.callTool(params),
  "resources/list": () => client.listResources(),
  "resources/templates/list": () => client.listResourceTemplates(),
  "resources/read": (params) => client.readResource(params),
  "resources/subscribe": async (params) => {
    await (era === "2025-11-25" ? client.subscribeResource(params) : client.listen({ resourceSubscriptions: [params.uri] }));
    return {};
  },
  "prompts/list": () => client.listPrompts(),
  "prompts/get": (params) => client.getPrompt(params),
  "completion/complete": (params) => client.complete(params),
};

const outcomes = [];
for (const step of steps) {
  events = [];
  const outcome = await send[step.method](step.params).then(
    (result) => ({ result }),
    ({ code, message, data }) => ({ error: { code, message, data } }),
  );
  for (const deadline = Date.now() + 10_000; events.length < step.events && Date.now() < deadline; ) {
    await sleep(5);
  }
  outcomes.push({ ...outcome, events });
}
console.log(JSON.stringify({ era, instructions: client.getInstructions(), outcomes }));
await client.close();
