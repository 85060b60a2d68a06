// An agent made with the JavaScript SDK. It streams if argv says so, and prints its URL.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import express from "express";
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";

const counts = { tasks: 0, held: 0, cancelled: 0 };
const held = new Map();

function status(bus, ids, state, text) {
  const message = text && { ...ids, messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] };
  bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ ...ids, status: { state: "TASK_STATE_" + state, message } })));
}

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const ids = { taskId, contextId };
    const text = userMessage.parts[0].content.value;
    const artifact = (artifactId, parts, append) =>
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ ...ids, artifact: { artifactId, parts }, append })));
    if (!task) counts.tasks++;
    // A continued task is published as it stands, so still as input-required.
    bus.publish(AgentEvent.task(task ?? Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } })));
    status(bus, ids, "WORKING");
    if (text === "ask") return status(bus, ids, "INPUT_REQUIRED", "Shout what?");
    if (text === "hold") {
      counts.held++;
      await new Promise((resolve) => held.set(taskId, resolve));
      return status(bus, ids, "CANCELED");
    }
    artifact("words", [{ text: text.toUpperCase() }]);
    artifact("words", [{ text: "!" }], true);
    artifact("more", [{ data: { length: text.length } }, { raw: "cG5n", mediaType: "image/png" }]);
    status(bus, ids, "COMPLETED");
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
const card = AgentCard.fromJSON({
  name: "crier",
  description: "Shouts.",
  version: "1",
  supportedInterfaces: [{ url: url + "/rpc", protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: { streaming: process.argv[2] === "stream" },
  skills: [{ id: "shout", name: "Shout", description: "Shouts a text.", tags: ["text"] }],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.get("/counts", (_, res) => res.json(counts));
console.log(url);
