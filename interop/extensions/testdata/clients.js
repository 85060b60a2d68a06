// The official TypeScript clients, and a gateway for them. TOOLMUX names the command.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

export const oldEra = "2025-11-25";
export const newEra = "2026-07-28";

/** @typedef {{command: string, args: string[]} | {url: string}} Target */

/**
 * The server behind an npm package's command.
 * @param {string} name
 * @param {string[]} args
 * @returns {Target}
 */
export function server(name, ...args) {
  return { command: process.execPath, args: [fileURLToPath(new URL(`../../node_modules/.bin/${name}`, import.meta.url)), ...args] };
}

/**
 * A gateway that lasts until the test ends.
 * @param {import("node:test").TestContext} t
 * @param {"HTTP" | "stdio"} transport
 * @param {Record<string, Target>} servers
 * @returns {Promise<Target>}
 */
export async function gateway(t, transport, servers) {
  const config = join(mkdtempSync(join(homedir(), "gateway")), "config.json");
  const entries = Object.entries(servers).map(([name, entry]) => [name, { ...entry, timeout: 120_000 }]);
  writeFileSync(config, JSON.stringify(Object.fromEntries(entries)));
  const command = process.env.TOOLMUX;
  const args = ["serve", "--config", config, "--cache-dir=", "--load-wait", "2m"];
  if (transport === "stdio") return { command, args: [...args, "--stdio"] };

  const child = spawn(command, [...args, "--addr", "127.0.0.1:0"], { stdio: ["ignore", "ignore", "pipe"] });
  t.after(() => child.kill() && once(child, "exit"));
  return new Promise((resolve, reject) => {
    child.on("exit", reject);
    createInterface(child.stderr).on("line", (line) => {
      const url = /serving url=(\S+)/.exec(line)?.[1];
      if (url) resolve({ url });
    });
  });
}

/**
 * A connected client: version 1 of the SDK for the old era, and version 2 for the new.
 * @param {import("node:test").TestContext} t
 * @param {string} era
 * @param {Target} to
 * @param {object} options
 */
export async function connect(t, era, to, options = {}) {
  const [Kind, HTTP, Stdio] =
    era === oldEra ? [Client, StreamableHTTPClientTransport, StdioClientTransport] : [v2.Client, v2.StreamableHTTPClientTransport, Stdio2];
  const client = new Kind({ name: "interop", version: "1" }, { ...options, versionNegotiation: { mode: "auto" } });
  await client.connect(to.url ? new HTTP(new URL(to.url)) : new Stdio({ ...to, stderr: "ignore" }));
  t.after(() => client.close());
  return client;
}
