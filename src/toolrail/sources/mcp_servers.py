"""Connects to the servers of an MCP config, through the official SDK, on a thread of its own."""

from __future__ import annotations

import json
import logging
import re
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import httpx2
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolrail.errors import FileError
from toolrail.files import Json, describe
from toolrail.sources.mcp_config import read_entry
from toolrail.sources.tools import Listing, RemoteTool, ToolError

_SDK_LOGS = ("mcp.client.stdio", "mcp.client.sse", "mcp.client.streamable_http")
_LOG_SHOWN = 300


@contextmanager
def open_servers(entries: object, start_timeout: float, call_timeout: float) -> Iterator[Listing]:
    """Servers start together. However the block ends, the SDK ends the programs that it started."""
    if not isinstance(entries, dict):
        raise FileError("'mcpServers' must be an object, with an entry for each server")
    listing, servers = Listing(), []
    with ExitStack() as stack:
        for name, entry in entries.items():
            try:
                if not (isinstance(entry, dict) and entry.get("disabled") is True):
                    servers.append(server := _Server(name, entry, call_timeout))
                    stack.enter_context(server.redacting_logs())
            except ValueError as fault:
                listing.failures.append(f"server {name!r}: {describe(fault)}")
        portal = stack.enter_context(start_blocking_portal(name="toolrail-mcp"))
        for server in servers:
            stack.callback(portal.start_task_soon(server.serve, portal, start_timeout).cancel)
        for server in servers:
            try:
                listing.tools += server.tools.result()
            except ToolError as fault:
                listing.failures.append(str(fault))
        listing.tools = _named_apart(listing.tools)
        yield listing


def _named_apart(tools: list[RemoteTool]) -> list[RemoteTool]:
    counts = Counter(tool.name for tool in tools)
    prefixes = {tool.source: re.sub(r"[^\w-]", "_", tool.source) for tool in tools}
    named = [
        replace(it, name=f"{prefixes[it.source]}__{it.name}") if counts[it.name] > 1 else it
        for it in tools
    ]
    for name, count in Counter(tool.name for tool in named).items():
        if count > 1:
            raise FileError(f"two tools are named {name!r}, even with their server's name")
    return named


class _Server:
    def __init__(self, name: str, written: object, call_timeout: float) -> None:
        self.tools: Future[list[RemoteTool]] = Future()
        self._name, self._call_timeout = name, call_timeout
        self._entry, self._redact = read_entry(name, written)
        self._client: Client | None = None
        self._refusal = ""

    @contextmanager
    def redacting_logs(self) -> Iterator[None]:
        with ExitStack() as stack:
            for log in map(logging.getLogger, _SDK_LOGS):
                log.addFilter(self._redact)
                stack.callback(log.removeFilter, self._redact)
            yield

    async def serve(self, portal: BlockingPortal, start_timeout: float) -> None:
        """Lists the tools, and then holds the connection until it is cancelled."""
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
            try:
                with anyio.fail_after(start_timeout) as scope:
                    async with self._connected(log) as self._client:
                        listed = await _all_tools(self._client)
                        scope.deadline = float("inf")
                        self.tools.set_result([self._tool(each, portal) for each in listed])
                        await anyio.sleep_forever()
            except Exception as fault:  # A server and its transport can fail in any way.
                if not self.tools.done():
                    log.seek(0)
                    said = " ".join(self._redact(log.read()).split())[-_LOG_SHOWN:]
                    reason = self._why(fault, start_timeout)
                    reason += f"; its log ends: {said}" if said else ""
                    self.tools.set_exception(ToolError(reason))
            finally:
                self._client = None

    @asynccontextmanager
    async def _connected(self, log: Any) -> AsyncIterator[Client]:
        entry = self._entry
        async with AsyncExitStack() as stack:
            if entry.url is None:
                fields = entry.model_dump(include={"command", "args", "env", "cwd"})
                transport = stdio_client(StdioServerParameters(**fields), log)
            elif entry.type == "sse":
                transport = sse_client(entry.url, entry.headers)
            else:
                hooks = {"response": [self._note_refusal]}
                http = httpx2.AsyncClient(headers=entry.headers, timeout=None, event_hooks=hooks)
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    entry.url, http_client=http, keep_open_on_network_error=True
                )
            yield await stack.enter_async_context(Client(transport))

    async def _note_refusal(self, response: httpx2.Response) -> None:
        """The SDK's error leaves out the status."""
        if response.request.method == "POST":
            self._refusal = f" (HTTP {response.status_code})" if response.is_error else ""

    def _tool(self, listed: types.Tool, portal: BlockingPortal) -> RemoteTool:
        return RemoteTool(
            listed.name,
            listed.description or listed.title,
            listed.input_schema,
            read_only=bool(listed.annotations and listed.annotations.read_only_hint),
            source=self._name,
            send=partial(self._call, portal, listed.name),
        )

    def _call(self, portal: BlockingPortal, tool: str, arguments: Json) -> str:
        if (client := self._client) is None:
            raise ToolError(f"server {self._name!r} is closed")
        try:
            result = portal.call(client.call_tool, tool, arguments, self._call_timeout)
        except Exception as fault:
            raise ToolError(self._why(fault, self._call_timeout)) from None
        if result.is_error:
            raise ToolError(self._redact(_text_of(result)))
        return _text_of(result)

    def _why(self, fault: BaseException, timeout: float) -> str:
        while isinstance(fault, BaseExceptionGroup):
            fault = fault.exceptions[0]
        if isinstance(fault, TimeoutError):
            reason = f"no answer within {timeout:g} seconds"
        else:
            reason = describe(fault) if isinstance(fault, ValueError) else str(fault)
        reason = self._redact(reason or type(fault).__name__).partition("\n")[0]
        return f"server {self._name!r}: {reason}{self._refusal}"


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursors: list[str | None] = [None]
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursors[-1])
        tools += page.tools
        if not page.next_cursor:
            break
        if page.next_cursor in cursors:
            raise ValueError("its pages of tools go round in a circle")
        cursors.append(page.next_cursor)
    return tools


def _text_of(result: types.CallToolResult) -> str:
    parts = []
    for block in result.content:
        if isinstance(block, types.ResourceLink):
            parts.append(str(block.uri))
        else:
            text = getattr(getattr(block, "resource", block), "text", None)
            parts.append(f"[{block.type} left out]" if text is None else text)
    if not parts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(parts)
