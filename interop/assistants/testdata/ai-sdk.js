// A program on Vercel's AI SDK that gives a model the tools of one MCP server, at a URL or by a command.
import { createMCPClient } from "@ai-sdk/mcp";
import { Experimental_StdioMCPTransport as StdioTransport } from "@ai-sdk/mcp/mcp-stdio";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { stepCountIs, streamText } from "ai";

const [baseURL, url, command, ...args] = process.argv.slice(2);
const client = await createMCPClient({ transport: url ? { type: "http", url } : new StdioTransport({ command, args }) });
try {
  const model = createOpenAICompatible({ name: "scripted", baseURL, apiKey: "made-up" })("m");
  console.log(await streamText({ model, tools: await client.tools(), prompt: "go", stopWhen: stepCountIs(10) }).text);
} finally {
  await client.close();
}
