"""Calls that come from outside a run, such as an MCP client's, put through the gateway.

Each is a run of one turn. A session takes one run at a time, so calls that overlap go to different
sessions, which are kept open for the calls that follow.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from ..agent.harness import Harness
from ..agent.run.active import ActiveRun
from ..agent.run.request import RunRequest
from ..agent.run.scheduler import close_calls
from ..core.events import Done, Emit, Event
from ..core.failures import Failure, JournalError
from ..core.messages import Json, Message, ToolCall, ToolResult, note
from ..gateway.calls import make_call
from ..gateway.draining import Drain
from ..gateway.gateway import ignore
from ..journal.facts import Replied, Said
from ..journal.writer import OneCallWriter, Writer
from ..tools.context import Kit
from ..tools.registry import Registry

CALLS_A_SESSION = 200


class OutsideCalls:
    """Runs the tools of a harness for another program, under its rules, hooks and budget."""

    def __init__(self, harness: Harness, context: Any = None) -> None:
        self.harness, self._context = harness, context
        self.kit = Kit()
        self.drain = Drain()
        """Once it has begun, mutating calls are refused."""
        self._idle: list[Writer] = []
        self._tools: Registry | None = None
        self._exclusive = asyncio.Lock()

    async def tools(self) -> Registry:
        """The tools on offer. Toolsets are asked anew here, and not for each call."""
        async with self._run(ignore) as run, run.between_runs() as gateway:
            self._tools, _ = await self.harness.equipment.prepare(gateway, None)
            return self._tools

    def schema(self, name: str) -> Json | None:
        """That of a tool's input, as far as it is known without asking the toolsets."""
        tools = self._tools.tools.values() if self._tools else self.harness.equipment.tools
        return next((each.schema for each in tools if each.name == name), None)

    async def call(self, name: str, input: Json, emit: Emit = ignore) -> ToolResult:
        """Make one call. Raises a `Failure` only if it has no result, as when the journal fails."""
        results: list[ToolResult] = []

        def keep(event: Event) -> None:
            if isinstance(event, ToolResult):
                results.append(event)
            if not isinstance(event, Done):
                emit(event)

        tools = self._tools or await self.tools()
        mutates = name in tools.tools and not tools.tools[name].read_only
        if mutates and self.drain.has_begun:
            return ToolResult("", name, "Not run, as this server is stopping.", "not_run")
        try:
            with self.drain.counting() if mutates else contextlib.nullcontext():
                async with self._run(keep) as run:
                    await run.work(lambda run: self._make(run, tools, name, input))
        except Failure as failure:
            if not results or isinstance(failure, JournalError):
                raise
            last = results[-1]
            return ToolResult(last.call_id, name, f"{last.text}\n{failure}", "error")
        return results[-1]

    async def close(self) -> None:
        """Let go of the sessions, and end their processes."""
        while self._idle:
            await self._idle.pop().close()
        await self.kit.close()

    async def _make(self, run: ActiveRun, tools: Registry, name: str, input: Json) -> None:
        gateway = run.gateway
        gateway.equip(tools)
        call = ToolCall(f"{run.session}-{gateway.state.asks}", name, input)
        tool = tools.tools.get(name)
        is_alone = tool is not None and tool.runs_alone(input)
        try:
            if not gateway.state.messages:
                await gateway.record(Said(note(f"Calls from {gateway.name}")))
            await gateway.record(Replied(Message("assistant", (call,), gateway.name)))
            gateway.scope.take_turn()
            if halt := gateway.halt():
                raise halt
            async with self._exclusive if is_alone else contextlib.nullcontext():
                with gateway.using_tools():
                    await make_call(gateway, call)
        finally:
            await close_calls(gateway)

    @contextlib.asynccontextmanager
    async def _run(self, emit: Emit) -> AsyncIterator[ActiveRun]:
        journal = self.harness.journal
        if self._idle:
            writer = self._idle.pop()
        else:
            writer = await OneCallWriter.open(journal, journal.new_id())
        request = RunRequest(context=self._context)
        try:
            yield ActiveRun(
                self.harness, writer.session, request, kit=self.kit, emit=emit, writer=writer
            )
        finally:
            if writer.state.asks < CALLS_A_SESSION and writer.state.run.reason is not None:
                self._idle.append(writer)
            else:
                await writer.close()
