"""A step that is a tool call: it meets the hooks and rules, and never runs twice."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

import msgspec

from ...core.events import Event
from ...core.failures import Failure, NeedsApproval
from ...core.messages import Json, Message, ToolCall, ToolResult
from ...core.text import one_line
from ...gateway.calls import NOT_RUN, UNKNOWN, execute, finish
from ...gateway.gateway import Gateway
from ...gateway.screening import Rejected, Unapproved, screen
from ...journal.facts import Replied, Stepped
from ...tools.registry import Registry
from ..run.scheduler import needs_approval, pause_for
from .steps import Step, StepOutcome, Steps, Suspended


class CallFailed(Failure):
    """A workflow's tool call was denied or invalid, or the tool raised. `status` says which."""

    reason = "call_failed"

    def __init__(self, result: ToolResult) -> None:
        super().__init__(f"{result.name} failed: {one_line(result.text, 1000)}")
        self.status: str = result.status
        self.text = result.text


class OutcomeUnknown(Failure):
    """A workflow's tool call was cut off. It may have had its effect, and is not made again."""

    reason = "outcome_unknown"

    def __init__(self, what: str, call_id: str = "") -> None:
        super().__init__(
            f"{what} was cut off, so it may or may not have had its effect: "
            "catch OutcomeUnknown in the workflow, and find out in a step"
        )
        self.call_id = call_id
        """The `ctx.call_id` that the tool was given."""


class CallLock:
    """Calls overlap, except that an exclusive one runs alone. They start in the order asked."""

    def __init__(self) -> None:
        self._entry = asyncio.Lock()
        self._overlapping = 0
        self._none_running = asyncio.Event()
        self._none_running.set()

    @contextlib.asynccontextmanager
    async def held(self, *, alone: bool) -> AsyncIterator[None]:
        """A block in which one call may run."""
        async with self._entry:
            if alone:
                await self._none_running.wait()
                yield
                return
            self._overlapping += 1
            self._none_running.clear()
        try:
            yield
        finally:
            self._overlapping -= 1
            if not self._overlapping:
                self._none_running.set()


class ToolStep(Step):
    """Calls a tool. Its value is the `ToolResult`, which the journal has as it has any call's.

    Args:
        tools: Those that `name` may mean.
        name: Of the tool.
        input: As plain data.
        identity: What it is known by.
        lock: The workflow's.
        raises: Whether a result that is not "ok" is an error.
    """

    kind = "call"

    def __init__(
        self,
        tools: Registry,
        name: str,
        input: Json,
        identity: Json,
        lock: CallLock,
        *,
        raises: bool,
    ) -> None:
        self.name = name
        self.identity = identity
        self._input = input
        self._tools = tools
        self._lock = lock
        self._raises = raises
        self._id = ""

    async def perform(self, steps: Steps) -> StepOutcome:
        """Make the call, unless it has been made."""
        result = self._earlier_result(steps)
        if not self._id:
            self._id = f"call_{os.urandom(8).hex()}"
            await steps.begin(self, self._id)
        elif result is None:
            await steps.follow_answer(self, self._id)
        if result is None:
            try:
                async with self._lock.held(alone=self._runs_alone):
                    result = await self._make(steps)
            except NeedsApproval as pause:
                raise Suspended(pause) from None
            except Failure as failure:
                if steps.suspends(failure):
                    raise
                await steps.halt(failure)
        if self._raises and result.is_error:
            raise self._error(steps, result)
        return StepOutcome(result)

    @property
    def _runs_alone(self) -> bool:
        tool = self._tools.tools.get(self.name)
        return tool is not None and tool.runs_alone(self._input)

    def _earlier_result(self, steps: Steps) -> ToolResult | None:
        """Also finds the call's id, unless it was stopped with no effect and so can begin anew."""
        begun = steps.record.begun.get(self.fact.key)
        self._id = "" if begun is None else msgspec.json.decode(begun.value, type=str)
        result = steps.record.results.get(self._id)
        was_stopped = result is not None and result.status in ("not_run", "unknown")
        if was_stopped and self._id not in steps.record.mutating:
            self._id = ""
            return None
        return result

    async def _make(self, steps: Steps) -> ToolResult:
        results: list[ToolResult] = []
        emit = steps.gateway.emit

        def keep(event: Event) -> None:
            if type(event) is ToolResult and event.call_id == self._id:
                results.append(event)
            emit(event)

        gateway = steps.gateway.within(tools=self._tools, emit=keep)
        call = ToolCall(self._id, self.name, self._input)
        started = gateway.state.turn.started.get(call.id)
        if started is not None and started.mutating:
            await finish(gateway, call, UNKNOWN, "unknown")
        else:
            await self._run(steps, gateway, call)
        return results[-1]

    async def _run(self, steps: Steps, gateway: Gateway, call: ToolCall) -> None:
        if not self._is_open(gateway):
            gateway.take_turn()
            await gateway.record(Replied(Message("assistant", (call,), gateway.name), joins=True))
            gateway.emit(call)
        try:
            ready = await screen(gateway, call)
        except Rejected as no:
            return await finish(gateway, call, str(no), no.status)
        if isinstance(ready, Unapproved):
            raise needs_approval([ready], [])
        if not (ready.tool.read_only or ready.tool.resumable):
            steps.record.mutating.add(call.id)
        try:
            await execute(gateway, call, ready)
        except NeedsApproval as pause:
            await pause_for(gateway, ready.call, pause)
            raise needs_approval([], [pause]) from None

    def _is_open(self, gateway: Gateway) -> bool:
        turn = gateway.state.turn
        return self._id not in turn.results and any(each.id == self._id for each in turn.calls)

    def _error(self, steps: Steps, result: ToolResult) -> Failure:
        self.can_be_reopened = result.call_id not in steps.record.mutating
        if result.status == "unknown":
            return OutcomeUnknown(result.name, result.call_id)
        return CallFailed(result)

    async def recall(self, steps: Steps, ended: Stepped) -> ToolResult:
        """Its recorded result."""
        begun = steps.record.begun[ended.key]
        return steps.record.results[msgspec.json.decode(begun.value, type=str)]

    async def recall_error(self, steps: Steps, ended: Stepped) -> Exception:
        """The failure for its recorded result."""
        return self._error(steps, await self.recall(steps, ended))

    async def abandon(self, steps: Steps) -> None:
        """A call that waits for approval must not go on waiting."""
        gateway = steps.gateway
        if self._is_open(gateway):
            call = ToolCall(self._id, self.name, self._input)
            was_started = self._id in gateway.state.turn.started
            if was_started:
                await finish(gateway, call, UNKNOWN, "unknown")
            else:
                await finish(gateway, call, NOT_RUN, "not_run")
