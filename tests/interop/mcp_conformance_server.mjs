// The tools, prompts and resources that the MCP conformance suite asks for by name, on the TypeScript SDK.
// It serves the revisions with sessions and the one without.
import { randomBytes, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(`${process.env.SDK_FOLDER}/`);
const sdk = require("@modelcontextprotocol/server");
const node = require("@modelcontextprotocol/node");
const { inputRequired } = sdk;

const text = (text) => ({ type: "text", text });
const says = (words) => ({ content: [text(words)] });
const bytes = Buffer.from("not much to see").toString("base64");
const image = { type: "image", mimeType: "image/png", data: bytes };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "inside" } });
const object = (properties) => ({ type: "object", properties });
const string = { type: "string" };
const form = (properties) => ({ message: "Fill this in", requestedSchema: object(properties) });
const question = (field, type = "string") => inputRequired.elicit(form({ [field]: { type } }));
const chat = { messages: [{ role: "user", content: text("Say a word") }], maxTokens: 10 };
const titled = ["a", "b"].map((value) => ({ const: value, title: value.toUpperCase() }));
const states = sdk.createRequestStateCodec({ key: randomBytes(32) });

const asksClient = (method, params) => async (request) => says(JSON.stringify(await request.send({ method, params })));
const elicits = (properties) => asksClient("elicitation/create", form(properties));

// Asks for each round of inputs in turn, and keeps its place in the signed state.
const needs = (rounds, result = says("state-ok")) => async (request) => {
  let round = request.requestState()?.round ?? 0;
  if (Object.keys(rounds[round]).every((key) => request.inputResponses?.[key])) round += 1;
  if (round === rounds.length) return result;
  return inputRequired({ inputRequests: rounds[round], requestState: await states.mint({ round }) });
};

const inSteps = (step) => async (request) => {
  for (const done of [0, 50, 100]) {
    await step(request, done);
    await sleep(20);
  }
  return says("done");
};
const logs = inSteps((request, done) => request.log("info", `${done}%`));

const tools = {
  test_simple_text: () => says("plain"),
  test_image_content: () => ({ content: [image] }),
  test_audio_content: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data: bytes }] }),
  test_embedded_resource: () => ({ content: [embedded("test://inside")] }),
  test_multiple_content_types: () => ({ content: [text("three"), image, embedded("test://inside")] }),
  test_error_handling: () => ({ ...says("it failed"), isError: true }),
  test_tool_with_logging: logs,
  test_logging_tool: logs,
  test_tool_with_progress: inSteps(({ notify, _meta }, progress) =>
    notify({ method: "notifications/progress", params: { progressToken: _meta?.progressToken, progress, total: 100 } }),
  ),
  test_sampling: asksClient("sampling/createMessage", chat),
  test_elicitation: elicits({ username: string, email: string }),
  test_elicitation_sep1034_defaults: elicits({
    name: { ...string, default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { ...string, enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  }),
  test_elicitation_sep1330_enums: elicits({
    untitledSingle: { ...string, enum: ["a", "b"] },
    titledSingle: { ...string, oneOf: titled },
    legacyEnum: { ...string, enum: ["a", "b"], enumNames: ["A", "B"] },
    untitledMulti: { type: "array", items: { ...string, enum: ["a", "b"] } },
    titledMulti: { type: "array", items: { anyOf: titled } },
  }),
  test_reconnection: () => sleep(50, says("still here")),
  test_custom_headers: () => says("matched"),
  json_schema_2020_12_tool: () => says("valid"),
  test_trigger_tool_change: () => (stateless.notify.toolsChanged(), says("changed")),
  test_trigger_prompt_change: () => (stateless.notify.promptsChanged(), says("changed")),
  test_missing_capability: needs([{ word: inputRequired.createMessage(chat) }]),
  test_streaming_elicitation: needs([{ name: question("name") }]),
  test_input_required_result_elicitation: needs([{ user_name: question("name") }]),
  test_input_required_result_sampling: needs([{ capital_question: inputRequired.createMessage(chat) }]),
  test_input_required_result_capabilities: needs([{ word: inputRequired.createMessage(chat) }]),
  test_input_required_result_list_roots: needs([{ client_roots: inputRequired.listRoots() }]),
  test_input_required_result_request_state: needs([{ confirm: question("ok", "boolean") }]),
  test_input_required_result_tampered_state: needs([{ confirm: question("ok", "boolean") }]),
  test_input_required_result_multi_round: needs([{ step1: question("name") }, { step2: question("color") }]),
  test_input_required_result_multiple_inputs: needs([
    {
      user_name: question("name"),
      greeting: inputRequired.createMessage(chat),
      client_roots: inputRequired.listRoots(),
    },
  ]),
};

const schemas = {
  test_custom_headers: object({ region: { ...string, "x-mcp-header": "Region" } }),
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    $defs: { address: { $anchor: "addressDef", ...object({ city: string }) } },
    ...object({ name: string, address: { $ref: "#/$defs/address" } }),
    allOf: [{ anyOf: [{ required: ["name"] }, { required: ["address"] }] }],
    if: { required: ["address"] },
    then: { required: ["name"] },
    else: { maxProperties: 1 },
    additionalProperties: false,
  },
};

const prompt = (...contents) => ({ messages: contents.map((content) => ({ role: "user", content })) });
const prompts = {
  test_simple_prompt: () => prompt(text("plain")),
  test_prompt_with_arguments: (_, { arg1, arg2 }) => prompt(text(`${arg1} and ${arg2}`)),
  test_prompt_with_embedded_resource: (_, { resourceUri }) => prompt(embedded(resourceUri)),
  test_prompt_with_image: () => prompt(image),
  test_input_required_result_prompt: needs([{ user_context: question("context") }], prompt(text("in context"))),
};

function build() {
  const capabilities = { logging: {}, completions: {}, resources: { subscribe: true } };
  const options = { capabilities, requestState: { verify: states.verify } };
  const server = new sdk.McpServer({ name: "org-b", version: "1.0.0" }, options);
  for (const [name, tool] of Object.entries(tools)) {
    const inputSchema = sdk.fromJsonSchema(schemas[name] ?? object({}));
    server.registerTool(name, { description: name, inputSchema }, (_, { mcpReq }) => tool(mcpReq));
  }
  for (const [name, get] of Object.entries(prompts)) {
    const argsSchema = sdk.fromJsonSchema(object({ arg1: string, arg2: string, resourceUri: string }));
    server.registerPrompt(name, { description: name, argsSchema }, (values, { mcpReq }) => get(mcpReq, values));
  }
  const resource = (name, address, content) =>
    server.registerResource(name, address, { description: name }, (uri, values) => ({
      contents: [{ uri: uri.href, ...content(values) }],
    }));
  resource("text", "test://static-text", () => ({ mimeType: "text/plain", text: "plain" }));
  resource("binary", "test://static-binary", () => ({ mimeType: "image/png", blob: bytes }));
  resource("by id", new sdk.ResourceTemplate("test://template/{id}/data", {}), ({ id }) => ({ text: `number ${id}` }));
  server.server.setRequestHandler("resources/subscribe", () => ({}));
  server.server.setRequestHandler("resources/unsubscribe", () => ({}));
  server.server.setRequestHandler("completion/complete", () => ({ completion: { values: ["parsley"] } }));
  return server;
}

const stateless = sdk.createMcpHandler(build, { legacy: "reject" });
const sessions = new Map();

async function fetch(request) {
  if (!(await sdk.isLegacyRequest(request))) return stateless.fetch(request);
  const id = request.headers.get("mcp-session-id");
  if (id) return sessions.get(id)?.handleRequest(request) ?? new Response(null, { status: 404 });
  const transport = new sdk.WebStandardStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
    onsessionclosed: (id) => sessions.delete(id),
  });
  await build().connect(transport);
  return transport.handleRequest(request);
}

const guards = [node.localhostHostValidation(), node.localhostOriginValidation()];
const handle = node.toNodeHandler({ fetch });
const listener = createServer((...exchange) => guards.every((allows) => allows(...exchange)) && handle(...exchange));
listener.listen(0, "127.0.0.1", () => console.log(String(listener.address().port)));
