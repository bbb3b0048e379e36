// Lists the tools and asks a question with an official TypeScript client, and prints what it saw.
// Arguments: the client's node_modules, "1" or "2" for its major version, and the server.
import { createRequire } from "node:module";

const [modules, major, command] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const [main, stdio] =
  major === "1"
    ? ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/stdio.js"]
    : ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"];
const options = major === "1" ? {} : { versionNegotiation: { mode: "auto" } };

const client = new (require(main).Client)({ name: "test", version: "1" }, options);
const transport = new (require(stdio).StdioClientTransport)({
  command,
  args: ["--tools", "all"],
  env: process.env,
});
let revision;
transport.setProtocolVersion = (version) => (revision = version);
await client.connect(transport);
const { tools } = await client.listTools();
const result = await client.callTool({ name: "codex_consult", arguments: { question: "<<say 42>>" } });
revision ??= client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ revision, tools: tools.length, answer: result.structuredContent.summary }));
await client.close();
