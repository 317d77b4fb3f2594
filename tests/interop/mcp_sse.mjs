// Usage: mcp_sse.mjs server | client [URL]. The deprecated HTTP+SSE transport, on version 1 of the TypeScript SDK.
import { createServer } from "node:http";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.SDK_FOLDER}/`);
const load = (module) => require(`@modelcontextprotocol/sdk/${module}.js`);
const [role, url = `http://${process.env.EGRESS_ADDRESS}/org-b/mcp`] = process.argv.slice(2);
const identity = { name: role, version: "1.0.0" };

if (role === "server") {
  let transport;
  const listener = createServer((request, response) => {
    if (request.method === "POST") return transport.handlePostMessage(request, response);
    transport = new (load("server/sse").SSEServerTransport)("/messages", response);
    return new (load("server/mcp").McpServer)(identity).connect(transport);
  });
  listener.listen(0, "127.0.0.1", () => console.log(String(listener.address().port)));
} else {
  const client = new (load("client/index").Client)(identity);
  const transport = new (load("client/sse").SSEClientTransport)(new URL(url));
  console.log(await client.connect(transport).then(() => "connected", String));
  await client.close();
}
