// An authorization server, oidc-provider, and an MCP server whose tool whoami names the
// account of its token. The arguments are their two ports, and the gateway's redirect URL.
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider from "oidc-provider";

const [issuerPort, serverPort, redirect] = process.argv.slice(2);
const issuer = `http://127.0.0.1:${issuerPort}`;
const origin = `http://127.0.0.1:${serverPort}`;

const provider = new Provider(issuer, {
  clients: [
    { client_id: "gateway", client_secret: "made-up", redirect_uris: [redirect] },
    // This gets the caller bob an access token for the gateway, whose subject is bob.
    { client_id: "bob", client_secret: "made-up", grant_types: ["client_credentials"], response_types: [], redirect_uris: [] },
  ],
  scopes: ["openid", "offline_access", "drive"],
  rotateRefreshToken: true, // a refresh token that comes twice revokes its grant
  features: {
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_ctx, resource) => ({ scope: "drive", audience: resource, accessTokenFormat: resource.startsWith(origin) ? "opaque" : "jwt" }),
    },
  },
});

const seen = new Set();
const expired = new Set();

createServer(async (req, res) => {
  if (req.url.startsWith("/.well-known/oauth-protected-resource")) {
    res.setHeader("Content-Type", "application/json");
    return res.end(JSON.stringify({ resource: `${origin}/mcp`, authorization_servers: [issuer], scopes_supported: ["drive"] }));
  }
  if (req.url === "/expire") {
    seen.forEach((token) => expired.add(token));
    return res.end();
  }
  const bearer = req.headers.authorization?.replace("Bearer ", "");
  const token = bearer && !expired.has(bearer) && (await provider.AccessToken.find(bearer));
  if (token?.aud !== `${origin}/mcp`) {
    return res.writeHead(401, { "WWW-Authenticate": "Bearer" }).end();
  }
  if (req.method !== "POST") {
    return res.writeHead(405).end();
  }
  seen.add(bearer);
  const server = new McpServer({ name: "drive", version: "1" });
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: token.accountId }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(req, res);
}).listen(serverPort, "127.0.0.1", () => provider.listen(issuerPort, "127.0.0.1"));
