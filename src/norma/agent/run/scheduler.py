"""The order in which a turn's calls run.

They start in the order asked. Those that may overlap do, and may start while the reply still
streams. An exclusive call waits for all before it, and holds back all after it.
"""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from ...core.failures import Cancelled, JournalError, NeedsApproval, Stopped
from ...core.messages import ToolCall
from ...gateway.calls import NOT_RUN, UNKNOWN, conclude, execute, finish
from ...gateway.draining import is_draining
from ...gateway.gateway import Gateway
from ...gateway.hosts import held_result
from ...gateway.screening import Cleared, Rejected, Unapproved, screen, screen_at_once
from ...journal.facts import Paused

MAX_OVERLAP = 10


class Scheduler:
    """Runs the calls of one run's turns, side by side where they may overlap."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._running: dict[str, asyncio.Task[None]] = {}
        self._may_start_early = True
        self._waiting: list[Unapproved] = []
        self._below: list[NeedsApproval] = []
        """The pauses of subagents, and of tools that have a question."""
        self._barred = False
        """Whether one of those is exclusive."""

    def offer(self, call: ToolCall) -> None:
        """Start a call of a reply that is still streaming, if it and all before it are harmless."""
        may_start = self._may_start_early and len(self._running) < MAX_OVERLAP
        if may_start and (ready := screen_at_once(self._gateway, call)):
            self._running[call.id] = asyncio.create_task(self._execute(None, ready))
        else:
            self._may_start_early = False

    async def void(self) -> None:
        """The reply came to nothing, and so did its calls. A hook that ended the run still did."""
        for outcome in await self.stop():
            if isinstance(outcome, Stopped):
                raise outcome

    async def stop(self) -> Sequence[BaseException | None]:
        """Cancel whatever runs, and wait until it has been recorded. Gives how each ended."""
        tasks = list(self._running.values())
        self._running = {}
        self._may_start_early = True
        for task in tasks:
            task.cancel()
        return await asyncio.gather(*tasks, return_exceptions=True) if tasks else ()

    async def run(self) -> None:
        """Give each open call a result. Raises `NeedsApproval` if some have to wait."""
        self._waiting = []
        self._below = []
        self._barred = False
        calls = self._gateway.state.turn.open
        try:
            for call in calls:
                if call.id not in self._running:
                    await self._start(call, alone=call is calls[-1])
            await self._wait_until(0)
        except (JournalError, NeedsApproval):
            raise
        except BaseException:
            await self.stop()
            await close_calls(self._gateway, for_good=False)
            raise
        finally:
            await self.stop()
        if self._waiting or self._below:
            raise needs_approval(self._waiting, self._below)

    async def _start(self, call: ToolCall, alone: bool) -> None:
        gateway = self._gateway
        if (held := held_result(gateway, call)) is not None:
            if waiting := await conclude(gateway, held):
                self._waiting.append(waiting)
            return None
        started = gateway.state.turn.started.get(call.id)
        if started and started.mutating:
            return await finish(gateway, call, UNKNOWN, "unknown")
        target = gateway.tools.target(call)
        tool = gateway.tools.tools.get(target.name)
        exclusive = tool is not None and tool.runs_alone(target.input)
        if self._running:
            await self._wait_until(0 if exclusive else MAX_OVERLAP - 1)
        held_back = bool(self._waiting or self._barred or (self._below and exclusive))
        if held_back and gateway.permissions.approve is not None:
            return None
        try:
            outcome = await screen(gateway, call)
        except Rejected as no:
            if not held_back:
                await finish(gateway, call, str(no), no.status)
            return None
        if isinstance(outcome, Unapproved):
            self._waiting.append(outcome)
        elif held_back:
            pass  # It keeps its place behind the call that waits.
        elif exclusive or (alone and not self._running):
            await self._execute(call, outcome)
            self._barred = bool(self._below)
        else:
            self._running[call.id] = asyncio.create_task(self._execute(call, outcome))
        return None

    async def _execute(self, asked: ToolCall | None, ready: Cleared) -> None:
        try:
            if waiting := await execute(self._gateway, asked, ready, can_wait=True):
                self._waiting.append(waiting)
        except NeedsApproval as pause:
            await pause_for(self._gateway, ready.call, pause)
            self._below.append(pause)

    async def _wait_until(self, at_most: int) -> None:
        running = self._running
        while len(running) > at_most:
            if not any(task.done() for task in running.values()):
                await asyncio.wait(running.values(), return_when=asyncio.FIRST_COMPLETED)
            for id in [id for id, task in running.items() if task.done()]:
                if running[id].cancelled():
                    raise Cancelled("a call was cancelled from outside", reason="aborted_tools")
                running.pop(id).result()


async def close_calls(gateway: Gateway, *, for_good: bool = True) -> None:
    """Give a result to each call that has none, as the conversation is moving on.

    Unless `for_good`, a subagent that has started is left open, for a resume to carry on. In a
    drain, so is every call.
    """
    if not for_good and is_draining():
        return
    turn = gateway.state.turn
    for call in turn.open:
        answer = turn.answers.get(call.id)
        if (held := held_result(gateway, call)) is not None:
            await finish(gateway, call, held.text, held.status)
        elif started := turn.started.get(call.id):
            tool = gateway.tools.tools.get((started.call or call).name)
            if for_good or tool is None or not tool.resumable:
                await finish(gateway, call, UNKNOWN, "unknown")
        elif for_good and answer and answer.allow:
            await finish(gateway, call, "Approved, but not run: a new prompt came first.", "denied")
        elif call.id in turn.paused and for_good:
            await finish(gateway, call, "Not approved: the user moved on.", "denied")
        else:
            await finish(gateway, call, NOT_RUN, "not_run")


async def pause_for(gateway: Gateway, call: ToolCall, pause: NeedsApproval) -> None:
    """Make a pause that came out of a call one that is answered through that call."""
    if pause.calls:  # A subagent's.
        pause.calls = [replace(each, id=f"{call.id}/{each.id}") for each in pause.calls]
    else:  # The tool has a question of its own.
        await gateway.record(Paused(call))
        pause.calls = [call]
        pause.is_question = True


def needs_approval(waiting: Sequence[Unapproved], below: Sequence[NeedsApproval]) -> NeedsApproval:
    """The one failure for calls that wait, and for pauses that came out of others."""
    calls = [each.call for each in waiting] + [call for pause in below for call in pause.calls]
    if waiting:
        decision = waiting[0].decision
        rules = f", allow={list(decision.rules)}" if decision.rules else ""
        pause = NeedsApproval(decision.why, calls)
        pause.to_allow = f"give Permissions an approve= callback{rules} or another mode"
    else:
        pause = NeedsApproval(below[0].cause, calls)
        pause.to_allow = below[0].to_allow
        pause.is_question = below[0].is_question
    id = calls[0].id
    answer = f"answer({id!r}, ...)" if pause.is_question else f"approve({id!r})"
    pause.advise(f"session.{answer} and then session.resume()")
    return pause
