"""Lists the tools of an MCP server with the official SDK, and calls each."""

import asyncio
import sys

from mcp import Client


async def main(mode: str) -> None:
    async with Client("http://mcp.test/mcp", mode=mode) as client:
        print(*sorted(tool.name for tool in (await client.list_tools()).tools))
        for name, arguments in [("search", {"words": "it"}), ("send", {"to": "x"})]:
            result = await client.call_tool(name, arguments)
            print(result.is_error, result.content[0].text)
        print((await client.call_tool("broken", {})).is_error)


asyncio.run(main(*sys.argv[1:]))
