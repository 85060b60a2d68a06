// Runs server-everything's simulate-research-query, which is an old-era task and nothing else.
import assert from "node:assert/strict";
import { test } from "node:test";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { CallToolResultSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { connect, gateway, newEra, oldEra, server } from "./clients.js";

const everything = server("mcp-server-everything");
const capabilities = { elicitation: { form: {} } };
const query = (name, ambiguous) => ({ name, arguments: { topic: "python", ambiguous } });

function answer({ params }) {
  assert.match(params.message, /multiple interpretations/);
  return { action: "accept", content: { interpretation: "snake" } };
}

async function ordinary(t, era, to) {
  const client = await connect(t, era, to, { capabilities });
  assert.equal(client.getNegotiatedProtocolVersion?.() ?? oldEra, era);
  client.setRequestHandler(era === oldEra ? ElicitRequestSchema : "elicitation/create", answer);
  await client.listTools(); // from which version 1 learns what it may call without a task
  return (params) => client.callTool(params);
}

// Each of these connects, and returns a function that makes a call and gives its result.
const clients = {
  "old era, no tasks": (t, to) => ordinary(t, oldEra, to),
  "new era, no tasks": (t, to) => ordinary(t, newEra, to),

  async "old era, tasks"(t, to) {
    const client = await connect(t, oldEra, to, { capabilities: { ...capabilities, tasks: {} } });
    client.setRequestHandler(ElicitRequestSchema, answer);
    await client.listTools();
    return async (params) => {
      const messages = await Array.fromAsync(client.experimental.tasks.callToolStream(params, CallToolResultSchema));
      assert.ifError(messages.at(-1).error);
      assert.equal(messages[0].type, "taskCreated");
      return messages.at(-1).result;
    };
  },

  async "new era, tasks"(t, to) {
    const tasks = new TasksClientExtension();
    await connect(t, newEra, to, { capabilities, extensions: [tasks] });
    return async (params) => {
      const { kind, task } = await tasks.callTool(params);
      assert.equal(kind, "task");
      const onUpdate = async ({ inputRequests = {} }) => {
        for (const [key, request] of Object.entries(inputRequests)) await tasks.update(task.taskId, { [key]: answer(request) });
      };
      const ended = await tasks.waitFor(task.taskId, { onUpdate });
      assert.equal(ended.status, "completed", ended.statusMessage);
      return ended.result;
    };
  },
};

// Runs a plain query and one that asks a question, side by side.
async function reports(call, name) {
  const results = await Promise.all([call(query(name, false)), call(query(name, true))]);
  return results.map((result) => result.content);
}

test("simulate-research-query", { concurrency: 2 }, async (t) => {
  const direct = await reports(await clients["old era, tasks"](t, everything), "simulate-research-query");
  assert.match(direct[1][0].text, /Research Report: python \(snake\)/);
  const runs = [];
  for (const [name, open] of Object.entries(clients)) {
    for (const transport of ["HTTP", "stdio"]) {
      const run = async (t) => {
        const call = await open(t, await gateway(t, transport, { e: everything }));
        assert.deepEqual(await reports(call, "e_simulate-research-query"), direct);
      };
      runs.push(t.test(`${name}, on ${transport}`, run));
    }
  }
  await Promise.all(runs);
});
