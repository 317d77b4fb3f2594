// Usage: a2a_client.mjs BINDING SCENARIO. Prints what the JavaScript client sees of a2a_server.py, from its card on.
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.SDK_FOLDER}/`);
const { SendMessageRequest, taskStateToJSON } = require("@a2a-js/sdk");
const sdk = require("@a2a-js/sdk/client");

const options = { legacyCompat: { enabled: true } };
const Transport = process.argv[2] === "JSONRPC" ? sdk.JsonRpcTransportFactory : sdk.RestTransportFactory;
const factory = new sdk.ClientFactory({
  transports: [new Transport(options)],
  cardResolver: new sdk.DefaultAgentCardResolver(options),
});
// The card's path is resolved as a relative URL, so without the last slash the peer's name is lost.
const client = await factory.createFromUrl(`http://${process.env.EGRESS_ADDRESS}/org-b/`);

const message = (text) =>
  SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] },
    configuration: { returnImmediately: false },
  });
const summary = ({ status, artifact, artifacts = [artifact] }) =>
  [status && taskStateToJSON(status.state), artifacts[0]?.parts[0].content.value].filter(Boolean).join(" ");
const failure = (error) => `raised ${error.message}`;

async function events(stream) {
  const seen = [];
  for await (const { payload } of stream) seen.push(summary(payload.value));
  return seen.join(", ");
}

const send = (text) => client.sendMessage(message(text)).then(summary, failure);
const stream = (text) => events(client.sendMessageStream(message(text))).catch(failure);

const scenarios = {
  async results() {
    const sent = await send("plain");
    execFileSync(process.env.EPOCHGATE, ["bump", "--config", process.env.INGRESS_CONFIG]);
    return { sent, streamed: await stream("streamed") };
  },
  refusals: async () => ({
    message: await send("no"),
    stream: await stream("no"),
    subscription: await events(client.resubscribeTask({ id: "any" })).catch(failure),
  }),
};
console.log(JSON.stringify(await scenarios[process.argv[3]]()));
