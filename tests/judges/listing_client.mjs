// Prints, for each tool in a JSON file, whether the TypeScript client 1.x takes a list that has it.
// It also prints the names that the clients 1.x and 2.x list at a gateway. Arguments: the file, and the URL.
import { readFileSync } from "node:fs";
import * as next from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ListToolsResultSchema } from "@modelcontextprotocol/sdk/types.js";

const [file, url] = process.argv.slice(2);
const about = { name: "judge", version: "1" };
console.warn = () => {};

const takes = {};
for (const tool of JSON.parse(readFileSync(file, "utf8"))) {
  const client = new Client(about);
  client.request = async () => ListToolsResultSchema.parse({ tools: [tool] });
  takes[tool.name] = await client.listTools().then(() => true, () => false);
}

const lists = [];
for (const [client, Transport] of [
  [new Client(about), StreamableHTTPClientTransport],
  [new next.Client(about, { versionNegotiation: { mode: { pin: "2026-07-28" } } }), next.StreamableHTTPClientTransport],
]) {
  await client.connect(new Transport(new URL(url)));
  lists.push(await client.listTools().then(({ tools }) => tools.map((tool) => tool.name), String));
  await client.close();
}
console.log(JSON.stringify({ takes, lists }));
