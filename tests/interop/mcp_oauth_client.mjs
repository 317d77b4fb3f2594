// Usage: mcp_oauth_client.mjs ERA [OPTION...]. Does what mcp_oauth_client.py does, on the TypeScript SDK.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.SDK_FOLDER}/`);
const [era, ...options] = process.argv.slice(2);
const legacy = era === "legacy";
const { Client, StreamableHTTPClientTransport } = legacy
  ? {
      ...require("@modelcontextprotocol/sdk/client/index.js"),
      ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    }
  : require("@modelcontextprotocol/client");

const url = new URL(`http://${process.env.EGRESS_ADDRESS}/org-b/mcp`);
const { RESOURCE, AGENT_TOKEN } = process.env;
const redirectUrl = "http://127.0.0.1/unvisited";
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  async redirectToAuthorization(address) {
    const answer = await fetch(address, { redirect: "manual" });
    kept.redirect = new URL(answer.headers.get("location")).searchParams;
  },
};
for (const name of ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"]) {
  authProvider[`save${name}`] = (value) => void (kept[name] = value);
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
}

const settings = { authProvider };
if (options.includes("resource")) {
  authProvider.validateResourceURL = async (_url, resource) => {
    if (resource !== RESOURCE) throw new Error(`unexpected resource ${resource}`);
    return new URL(resource);
  };
}
if (options.includes("token")) {
  settings.fetch = (address, init) => {
    const headers = new Headers(init?.headers);
    if (new URL(address).origin === url.origin) headers.set("Federation-Agent-Token", AGENT_TOKEN);
    return fetch(address, { ...init, headers });
  };
}
if (options.includes("default-header")) settings.requestInit = { headers: { "Federation-Agent-Token": AGENT_TOKEN } };

async function whoami() {
  const negotiation = legacy ? {} : { versionNegotiation: { mode: "auto" } };
  const client = new Client({ name: "org-a", version: "1.0.0" }, negotiation);
  const transport = new StreamableHTTPClientTransport(url, settings);
  try {
    await client.connect(transport);
    return (await client.callTool({ name: "whoami", arguments: {} })).content[0].text;
  } catch (error) {
    // The first connection ends when the user is sent to the browser.
    if (!kept.redirect || kept.Tokens) throw error;
    await transport.finishAuth(legacy ? kept.redirect.get("code") : kept.redirect);
    return await whoami();
  } finally {
    await client.close();
  }
}

console.log(await whoami().catch((error) => JSON.stringify({ error: String(error) })));
