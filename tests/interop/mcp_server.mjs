// An MCP server on the `current` or `legacy` TypeScript SDK, with the tools of mcp_server.py.
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.SDK_FOLDER}/`);
const legacy = process.argv[2] === "legacy";
const { McpServer, createMcpHandler } = require(
  legacy ? "@modelcontextprotocol/sdk/server/mcp.js" : "@modelcontextprotocol/server",
);

const events = new EventEmitter();
const [released, cancelled] = [once(events, "released"), once(events, "cancelled")];

const tools = {
  greet: () => "hello",
  held: () => "ran",
  // The client calls `release` on seeing progress, so a buffered stream never ends.
  async stream(progress) {
    await progress();
    await released;
    return "streamed";
  },
  release() {
    events.emit("released");
    return "released";
  },
  async hang(progress, signal) {
    await Promise.all([once(signal, "abort"), progress()]);
    events.emit("cancelled");
    return "aborted";
  },
  await_cancel: () => cancelled.then(() => "cancelled"),
};

function build() {
  const server = new McpServer({ name: "org-b", version: "1.0.0" });
  for (const [name, tool] of Object.entries(tools)) {
    server.registerTool(name, {}, async (context) => {
      const request = legacy ? { ...context, notify: context.sendNotification } : context.mcpReq;
      const params = { progressToken: request._meta?.progressToken, progress: 1, message: "working" };
      const progress = () => request.notify({ method: "notifications/progress", params });
      return { content: [{ type: "text", text: await tool(progress, request.signal) }] };
    });
  }
  return server;
}

async function handler() {
  if (!legacy) return require("@modelcontextprotocol/node").toNodeHandler(createMcpHandler(build));
  const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
  await build().connect(transport);
  return (request, response) => transport.handleRequest(request, response);
}

const listener = createServer(await handler());
listener.listen(0, "127.0.0.1", () => console.log(String(listener.address().port)));
