"""Drives sbx mcp with the official client. Usage: client.py MODE PROGRAM ARGUMENT..."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from mcp import Client, MCPError, StdioServerParameters
from mcp.types import TextContent


async def assert_rejected(
    client: Client, name: str, arguments: dict[str, Any], expected_code: int
) -> None:
    try:
        await client.call_tool(name, arguments)
    except MCPError as error:
        assert error.code == expected_code, error
    else:
        raise AssertionError(f"{name} succeeded, expected error {expected_code}")


async def check_calls(client: Client) -> None:
    calls = json.loads(Path(__file__).with_name("calls.json").read_bytes())
    listed_names = {tool.name for tool in (await client.list_tools()).tools}
    assert listed_names == {call["name"] for call in calls}, listed_names
    for call in calls:
        result = await client.call_tool(call["name"], call["arguments"])
        (content,) = result.content
        assert isinstance(content, TextContent)
        assert call["expected"] in content.text, (call, result)
        assert result.is_error == call.get("isError", False), (call, result)
    await assert_rejected(client, "none", {}, -32602)
    oversized = {"path": "a", "content": "x" * (17 << 20)}
    await assert_rejected(client, "write_file", oversized, -32600)


async def check_progress_and_cancellation(client: Client) -> None:
    has_progress = asyncio.Event()

    async def record_progress(
        progress: float, total: float | None, message: str | None
    ) -> None:
        has_progress.set()

    slow = {"script": "sleep 1000", "timeout_seconds": 1000}
    call = asyncio.create_task(
        client.call_tool("run_shell", slow, progress_callback=record_progress)
    )
    await has_progress.wait()
    call.cancel()
    # The session is free only if the server has killed the first script.
    assert not (await client.call_tool("run_shell", {"script": "true"})).is_error


async def run_client(mode: str, program: str, *arguments: str) -> None:
    server = StdioServerParameters(
        command=program, args=list(arguments), env=dict(os.environ)
    )
    async with asyncio.timeout(60), Client(server, mode=mode) as client:
        assert client.server_info and client.server_info.name == "sbx"
        await check_calls(client)
        await check_progress_and_cancellation(client)
        print(client.protocol_version)


asyncio.run(run_client(*sys.argv[1:]))
