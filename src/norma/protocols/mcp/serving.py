"""`ToolServer`: tools, or a whole agent, offered to MCP clients."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from ...agent.base_agent import BaseAgent
from ...agent.equipment import Tools
from ...agent.harness import Harness
from ...budgets.budget import Budget
from ...budgets.ledger import Scope
from ...core.events import Event, Progress
from ...core.failures import Failure, ToolError
from ...core.messages import MAX_FILE_BYTES, Json
from ...permissions import Permissions
from ...tools.definition import Tool
from ...tools.functions import tool
from ..calls import OutsideCalls
from ..extras import require
from ..stdio import claim_stdio
from .content import blocks_of

if TYPE_CHECKING:
    from mcp import types
    from mcp.server import Server

MAX_REQUEST_BYTES = 4 << 20


class ToolServer:
    """An MCP server, whose calls are validated, passed by the hooks and rules, and journalled.

    A failed or denied call is a result with `isError`, and an unknown tool is the protocol error
    -32602. A call that only reads is stored as it ends, before its result is sent. A request of
    over 4 MB gets an error, which is 413 over HTTP, and the next is served.

    Args:
        served: Tools, or an agent. That is served as one tool called `name`, which gives it a
            prompt. The middle of an answer of over 32 million characters is left out.
        name: What the server calls itself.
        description: The server's instructions, and what an agent's tool is for.
        root: The folder that the tools work in.
        permissions: A call that needs approval is denied, unless these have an `approve` callback.
        budget: The limits that calls run under.
        journal: Where calls are recorded. Left out, that of the agent, or memory.
        hooks: As for an `Agent`.
        context: What the tools get as `ctx.value`.
    """

    def __init__(
        self,
        served: BaseAgent[Any, Any] | Tools,
        *,
        name: str = "norma",
        description: str = "",
        root: str | os.PathLike[str] = ".",
        permissions: Permissions | None = None,
        budget: Budget | Scope | None = None,
        journal: str | os.PathLike[str] | None = None,
        hooks: Mapping[str, Any] | None = None,
        context: Any = None,
    ) -> None:
        require("mcp")
        self.name, self.description = name, description
        tools = (
            [_prompting(served, name, description, context)]
            if isinstance(served, BaseAgent)
            else served
        )
        settings = Harness(
            "an MCP client",
            tools=tools,
            root=root,
            permissions=permissions,
            budget=budget,
            journal=journal,
            hooks=hooks,
        )
        if isinstance(served, BaseAgent) and journal is None:
            settings.journal = served.journal
        self.outside = OutsideCalls(settings, context)

    @cached_property
    def server(self) -> Server[Any]:
        """The `mcp` package's own, for any of its transports. It adds no authentication."""
        from importlib.metadata import version

        from mcp.server import Server

        from ..otel import only_when_on

        server = Server(
            self.name,
            version=version("norma-agent"),
            instructions=self.description or None,
            # Without this, the package would list all tools for each call.
            get_tool_input_schema=lambda name: self.outside.schema(name),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        server.middleware[:] = map(only_when_on, server.middleware)  # It comes with tracing.
        return server

    async def serve_stdio(self) -> None:
        """Serve one client on standard input and output, until that input ends."""
        from .streams import Stream

        with claim_stdio(MAX_REQUEST_BYTES) as stdio:
            async with self, Stream(stdio) as stream:
                await self.server.run(stream, stream, self.server.create_initialization_options())

    async def close(self) -> None:
        """End the processes that its tools started."""
        await self.outside.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _list(self, request: Any, params: Any) -> types.ListToolsResult:
        from mcp import types

        registry = await self.outside.tools()
        tools = [_listed(registry.tools[name]) for name in registry.given]
        return types.ListToolsResult.model_validate({"tools": tools})

    async def _call(
        self, request: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        from mcp import MCPError, types

        reports: list[asyncio.Task[None]] = []

        def watch(event: Event) -> None:
            if isinstance(event, Progress):
                report = request.session.report_progress(len(reports) + 1, None, event.text)
                reports.append(asyncio.create_task(report))

        # The package cancels again at every await, which would keep the end from being recorded.
        work = asyncio.create_task(self.outside.call(params.name, params.arguments or {}, watch))
        try:
            result = await asyncio.shield(work)
            if result.status == "error" and self.outside.schema(params.name) is None:
                raise MCPError(types.INVALID_PARAMS, result.text)  # It names no tool.
            content, failed = blocks_of(result.text, result.media), result.is_error
        except Failure as failure:
            content, failed = blocks_of(str(failure), ()), True
        except asyncio.CancelledError:
            import anyio

            work.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.gather(work, return_exceptions=True)
            raise
        finally:
            await asyncio.gather(*reports, return_exceptions=True)
        return types.CallToolResult.model_validate({"content": content, "isError": failed})


def _listed(tool: Tool) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.schema,
        "annotations": {"readOnlyHint": tool.read_only},
    }


def _prompting(agent: BaseAgent[Any, Any], name: str, description: str, context: Any) -> Tool:
    """It needs no approval, since each of the agent's own calls is judged."""

    async def prompted(prompt: str) -> str:
        try:
            return (await agent.run(prompt, context=context)).text
        except Failure as failure:
            raise ToolError(f"The run ended as {failure.reason}: {failure}") from None

    description = description or "Give this agent a task, and get its answer."
    return tool(
        prompted,
        name=name,
        description=description,
        approval=False,
        exclusive=False,
        interruptible=True,
        max_output=MAX_FILE_BYTES,
    )
