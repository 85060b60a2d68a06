// The agent of server.js, made with the JavaScript SDK for A2A 0.3.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import express from "express";
import { DefaultRequestHandler, InMemoryTaskStore } from "a2a-sdk-0.3/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "a2a-sdk-0.3/server/express";

const counts = { tasks: 0, held: 0, cancelled: 0 };
const held = new Map();

function status(bus, ids, state, text) {
  const message = text && { ...ids, kind: "message", messageId: randomUUID(), role: "agent", parts: [{ kind: "text", text }] };
  bus.publish({ ...ids, kind: "status-update", status: { state, message }, final: state !== "working" });
}

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const ids = { taskId, contextId };
    const text = userMessage.parts[0].text;
    const artifact = (artifactId, parts, append) => bus.publish({ ...ids, kind: "artifact-update", artifact: { artifactId, parts }, append });
    if (!task) {
      counts.tasks++;
      bus.publish({ kind: "task", id: taskId, contextId, status: { state: "submitted" } });
    }
    status(bus, ids, "working");
    if (text === "ask") return status(bus, ids, "input-required", "Shout what?");
    if (text === "hold") {
      counts.held++;
      await new Promise((resolve) => held.set(taskId, resolve));
      return status(bus, ids, "canceled");
    }
    artifact("words", [{ kind: "text", text: text.toUpperCase() }]);
    artifact("words", [{ kind: "text", text: "!" }], true);
    artifact("more", [{ kind: "data", data: { length: text.length } }, { kind: "file", file: { bytes: "cG5n", mimeType: "image/png" } }]);
    status(bus, ids, "completed");
  },
  async cancelTask(taskId) {
    counts.cancelled++;
    held.get(taskId)();
  },
};

const app = express();
const server = app.listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${server.address().port}`;
const card = {
  name: "crier",
  description: "Shouts.",
  version: "1",
  protocolVersion: "0.3.0",
  url: url + "/rpc",
  capabilities: { streaming: process.argv[2] === "stream" },
  skills: [{ id: "shout", name: "Shout", description: "Shouts a text.", tags: ["text"] }],
};
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.get("/counts", (_, res) => res.json(counts));
console.log(url);
