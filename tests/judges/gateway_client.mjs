// Lists a gateway's tools and calls some with the official TypeScript client, and prints what it saw.
// Arguments: the revision, the calls as JSON, and then a URL or the gateway's command.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

// The gateway must not write to the real user's state folder.
const env = { XDG_STATE_HOME: process.env.XDG_STATE_HOME };
const [version, calls, target, ...args] = process.argv.slice(2);
const client = new Client(
  { name: "judge", version: "1" },
  version === "2026-07-28" ? { versionNegotiation: { mode: { pin: version } } } : { supportedProtocolVersions: [version] },
);
await client.connect(
  args.length ? new StdioClientTransport({ command: target, args, env }) : new StreamableHTTPClientTransport(new URL(target)),
);
const { tools } = await client.listTools();
const results = [];
for (const [name, input] of JSON.parse(calls)) results.push(await client.callTool({ name, arguments: input }));
const seen = { version: client.getNegotiatedProtocolVersion(), tools, results };
await client.close();
console.log(JSON.stringify(seen));
