// Prints what an MCP client sees, on the `current` or `legacy` TypeScript SDK. mcp_client.py does the same.
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.SDK_FOLDER}/`);
const legacy = process.argv[2] === "legacy";
const { Client, StreamableHTTPClientTransport } = legacy
  ? {
      ...require("@modelcontextprotocol/sdk/client/index.js"),
      ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    }
  : require("@modelcontextprotocol/client");

const client = new Client({ name: "org-a", version: "1.0.0" }, legacy ? {} : { versionNegotiation: { mode: "auto" } });
const transport = new StreamableHTTPClientTransport(new URL(`http://${process.env.EGRESS_ADDRESS}/org-b/mcp`));

async function call(name, options) {
  const params = { name, arguments: {} };
  try {
    const result = await (legacy ? client.callTool(params, undefined, options) : client.callTool(params, options));
    const { text } = result.content[0];
    return result.isError ? { isError: text } : text;
  } catch ({ code, message }) {
    return { code, message };
  }
}

// Gives the running call and the message of its first progress notification.
function start(name, signal) {
  return new Promise((resolve, reject) => {
    const running = call(name, { signal, onprogress: ({ message }) => resolve({ running, message }) });
    running.then((result) => reject(new Error(`no progress before ${JSON.stringify(result)}`)));
  });
}

const bump = () => execFileSync(process.env.EPOCHGATE, ["bump", "--config", process.env.INGRESS_CONFIG]);

await client.connect(transport);
const seen = { protocol: transport.protocolVersion };
seen.tools = (await client.listTools()).tools.map((tool) => tool.name).sort();
seen.plain = await call("greet");

const stream = await start("stream");
seen.progress = stream.message;
bump();
seen.after_bump = await call("greet");
await call("release");
seen.stream = await stream.running;

const cancel = new AbortController();
await start("hang", cancel.signal);
bump();
seen.pending = await call("held");
cancel.abort();
seen.cancel = await call("await_cancel");
seen.after_pending = await call("greet");

await transport.terminateSession();
await client.close();
console.log(JSON.stringify(seen));
