"""Lists the tools, asks a question and gives two approvals with the official Python client, and prints what it saw.

Arguments: the client's mode, the server, and a directory to offer as an MCP root.
"""

import asyncio
import json
import os
import pathlib
import sys

from mcp import Client, StdioServerParameters, types


async def main(mode: str, command: str, root: str) -> None:
    async def roots(_context: object) -> types.ListRootsResult:
        return types.ListRootsResult(roots=[types.Root(uri=pathlib.Path(root).as_uri())])

    async def agree(_context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={})

    asked: list[str] = []
    server = StdioServerParameters(command=command, args=["--tools", "all"], env=dict(os.environ))
    async with Client(server, mode=mode, list_roots_callback=roots, elicitation_callback=agree) as client:
        tools = (await client.list_tools()).tools
        result = (await client.call_tool("codex_consult", {"question": "<<say 42>>"})).structured_content
        script = f"<<escalate touch ~/{mode}-1>> <<escalate touch ~/{mode}-2>>"
        await client.call_tool("codex", {"prompt": script})
        seen = {"asked": len(asked), "revision": client.protocol_version, "tools": len(tools)}
        print(json.dumps({**seen, "answer": result["summary"], "cwd": result["meta"]["cwd"]}))


asyncio.run(main(*sys.argv[1:]))
