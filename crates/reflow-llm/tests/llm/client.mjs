// The MCP project's own client. It prints what it learns of a server, in the old protocol and the new.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { url, command, args } = JSON.parse(process.env.SERVER);
const seen = [];
for (const mode of ["legacy", "auto"]) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(url ? new StreamableHTTPClientTransport(new URL(url)) : new StdioClientTransport({ command, args }));
  const { tools } = await client.listTools();
  const trip = await client.callTool({ name: "trip", arguments: { city: "Oslo" } });
  const failed = await client.callTool({ name: "trip", arguments: { city: "Atlantis" } });
  seen.push({
    version: client.getNegotiatedProtocolVersion(),
    tools: tools.map((tool) => [tool.name, tool.inputSchema.required]),
    data: trip.structuredContent,
    error: failed.isError && failed.content[0].text,
  });
  await client.close();
}
console.log(JSON.stringify(seen));
