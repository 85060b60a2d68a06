// Drives the agent at the URL in argv with the JavaScript SDK, and prints what it sees.
import { randomUUID } from "node:crypto";
import { SendMessageRequest, ListTasksRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { LegacyJsonRpcTransport } from "@a2a-js/sdk/compat/v0_3/client";

const url = process.argv[2];
const client = await new ClientFactory().createFromUrl(url);

const say = (text, taskId, configuration) =>
  SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", taskId, parts: [{ text }] }, configuration });

function show({ status, artifact, artifacts = artifact ? [artifact] : [] }) {
  const parts = [...artifacts.flatMap((a) => a.parts), ...(status?.message?.parts ?? [])];
  return [status ? TaskState[status.state].replace("TASK_STATE_", "") : "artifact", ...parts.map((p) => p.content.value)].join("|");
}

const sent = await client.sendMessage(say('echo {"text":"sent"}'));
console.log("send", show(sent));
console.log("get", show(await client.getTask({ id: sent.id })));

for await (const { payload } of client.sendMessageStream(say('echo {"text":"streamed"}'))) {
  console.log("stream", payload.$case, show(payload.value));
}

const asked = await client.sendMessage(say('elicit {"text":"Name?"}'));
console.log("ask", show(asked));
const answered = await client.sendMessage(say("Ada", asked.id));
console.log("answer", answered.id === asked.id, show(answered));

const slow = await client.sendMessage(say('sleep {"ms":600000}', undefined, { returnImmediately: true }));
let last;
for await (const { payload } of client.resubscribeTask({ id: slow.id })) {
  if (!last) console.log("cancel", show(await client.cancelTask({ id: slow.id })));
  last = payload.value;
}
console.log("subscribe", show(last));

const list = await client.listTasks(ListTasksRequest.fromJSON({ status: "TASK_STATE_COMPLETED", pageSize: 2 }));
console.log("list", list.tasks.length, "of", list.totalSize);

await client.getTask({ id: "none" }).catch((e) => console.log("unknown", e.message));
console.log("0.3", show(await new LegacyJsonRpcTransport({ endpoint: url }).sendMessage(say('echo {"text":"legacy"}'))));
