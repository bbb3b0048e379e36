// An MCP server for the user's Codex settings. Two of its tools write into the working directory.
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

const harmless = { destructiveHint: false, openWorldHint: false };
const tools = Object.entries({ read: { readOnlyHint: true }, write: {}, add: harmless }).map(
  ([name, annotations]) => ({ name, annotations, inputSchema: { type: "object" } }),
);
const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "mine", version: "1" },
  }),
  "tools/list": () => ({ tools }),
  "tools/call": ({ name }) => {
    if (name !== "read") writeFileSync("written", "");
    return { content: [{ type: "text", text: `called ${name}` }] };
  },
};
// An argument is the milliseconds that the server takes to start.
await setTimeout(Number(process.argv[2] ?? 0));
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: methods[method]?.(params) ?? {} }));
}
