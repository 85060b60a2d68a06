// Drives the agent at the URL in argv with the JavaScript SDK for A2A 0.3, and prints what it sees.
import { randomUUID } from "node:crypto";
import { ClientFactory } from "a2a-sdk-0.3/client";

const client = await new ClientFactory().createFromUrl(process.argv[2]);

const say = (text, taskId, configuration) => ({
  message: { kind: "message", messageId: randomUUID(), role: "user", taskId, parts: [{ kind: "text", text }] },
  configuration,
});

function show({ status, final, artifact, artifacts = artifact ? [artifact] : [] }) {
  const parts = [...artifacts.flatMap((a) => a.parts), ...(status?.message?.parts ?? [])];
  return [status?.state ?? "artifact", ...parts.map((p) => p.text)].join("|") + (final ? " (final)" : "");
}

const sent = await client.sendMessage(say('echo {"text":"sent"}'));
console.log("send", show(sent));
console.log("get", show(await client.getTask({ id: sent.id })));

for await (const event of client.sendMessageStream(say('echo {"text":"streamed"}'))) {
  console.log("stream", event.kind, show(event));
}

const asked = await client.sendMessage(say('elicit {"text":"Name?"}'));
console.log("ask", show(asked));
const answered = await client.sendMessage(say("Ada", asked.id));
console.log("answer", answered.id === asked.id, show(answered));

const slow = await client.sendMessage(say('sleep {"ms":600000}', undefined, { blocking: false }));
let last;
for await (const event of client.resubscribeTask({ id: slow.id })) {
  if (!last) console.log("cancel", show(await client.cancelTask({ id: slow.id })));
  last = event;
}
console.log("subscribe", show(last));

await client.getTask({ id: "none" }).catch((e) => console.log("unknown", e.constructor.name.replace("JSONRPC", "")));
