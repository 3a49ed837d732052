"""Running a workflow's function until it ends, or can go no further."""

import asyncio
import contextvars
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from ...core.failures import Failure, NeedsApproval, Waiting
from ...journal.facts import Stepped
from ...journal.steps import RecordedSteps
from ...system.tasks import follow_tasks, task_starter
from ..run.active import ActiveRun, step_taker
from ..run.scheduler import close_calls
from . import release_0_1
from .binding import bound
from .flow import Flow, StepTaker
from .steps import Steps, new_salt

DOUBT_SECONDS = 1.0
"""For which a replay must stand still before the code is taken to have changed."""
LONGEST_REPLAY_STALL = 120
GRACE_SECONDS = 10
"""For which steps and asks that are under way may go on, once the function has raised."""
_STILL_ROUNDS = 16
_START = "start"
RESULT = "result"
"""The key under which a workflow's value is recorded."""


class WorkflowChanged(Failure):
    """A replay would skip, repeat or alter a step that was done. Nothing new has been run."""

    reason = "workflow_changed"


class Start(msgspec.Struct):
    """What a workflow's run began with."""

    salt: str
    arguments: list[tuple[str, str]]
    """Each as a `StoredValue`."""


async def open_steps(run: ActiveRun, arguments: list[tuple[str, str]]) -> tuple[Steps, Start]:
    """Read back what the run has done, or record its start with these arguments."""
    gateway = run.gateway
    writer = gateway.writer
    entries = await writer.journal.read(writer.session) if run.request.resumes else ()
    record = RecordedSteps(entries)
    if recorded := record.latest.pop(_START, None):
        start = msgspec.json.decode(recorded.value, type=Start)
    else:
        start = Start(new_salt(), arguments)
        value = msgspec.json.encode(start).decode()
        await gateway.record(Stepped(_START, _START, gateway.name, "done", value=value))
    record.latest.pop(RESULT, None)
    release_0_1.add_calls(record, entries, start.salt)
    if gateway.scope.limits.turns is not None:
        gateway.scope.turns = record.asks + gateway.state.run.turns
    return Steps(gateway, record, start.salt), start


async def work(run: ActiveRun, steps: Steps, function: Callable[[Flow], Awaitable[Any]]) -> Any:
    """Call the function, and give what it returns. Steps that it leaves running are cancelled.

    Raises:
        Failure: It can go no further for now, or its code has changed. It cannot catch that.
        Exception: Whatever the function raises.
    """
    taker = StepTaker(Flow(steps))
    run.gateway.binds = partial(bound, run.harness, run.gateway)
    main = _started(taker, steps, function)
    watch = asyncio.create_task(_until_stuck(steps))
    try:
        await asyncio.wait([main, watch, steps.fatal], return_when=asyncio.FIRST_COMPLETED)
        has_ended = main.done()
        if has_ended and not main.cancelled() and main.exception():
            await _let_steps_end(steps)
    finally:
        watch.cancel()
        await _stop(main, steps)
    if steps.fatal.done():
        raise steps.fatal.result()
    if not has_ended:
        raise watch.result()
    taker.is_open = False
    if (error := main.exception()) is not None:
        raise await steps.let_out(error)
    if steps.order.missing is not None:
        raise _changed(steps, "now ends")
    await close_calls(steps.gateway)
    return main.result()


def _started(
    taker: StepTaker, steps: Steps, function: Callable[[Flow], Awaitable[Any]]
) -> asyncio.Task[Any]:
    async def call() -> Any:
        return await function(taker.flow)

    follow_tasks()
    context = contextvars.copy_context()
    context.run(step_taker.set, taker)
    context.run(task_starter.set, steps.branches.start)
    return context.run(asyncio.create_task, call())


async def _let_steps_end(steps: Steps) -> None:
    """`gather` leaves them running, and the next run would do and pay for them again."""
    steps.is_over = True
    branches = steps.branches
    under_way = {task for task, kind in branches.in_steps.items() if kind in ("step", "ask")}
    if working := under_way - branches.blocked.keys():
        await asyncio.wait(working, timeout=GRACE_SECONDS)


async def _stop(main: asyncio.Task[Any], steps: Steps) -> None:
    """A mutating call that has started is seen through, as in any run."""
    steps.is_over = True
    tasks = [task for task in {main, *steps.branches.in_steps} if task.cancel()]
    if tasks:
        await asyncio.wait(tasks)
    for task in tasks:
        _ = task.cancelled() or task.exception()


async def _until_stuck(steps: Steps) -> Failure:
    """Why the function can go no further, once that is so."""
    branches = steps.branches
    pause, seen, since = 0.0, -1, 0.0
    while True:
        if not branches.blocked:
            branches.has_blocked.clear()
            await branches.has_blocked.wait()
            pause = 0
        await asyncio.sleep(pause)
        pause = min(pause * 2 + 0.005, 0.25)
        if branches.changes != seen:
            seen, since = branches.changes, time.monotonic()
        for _ in range(_STILL_ROUNDS):
            await asyncio.sleep(0)
        if branches.changes != seen or not branches.blocked:
            continue
        if steps.order.is_live:
            if branches.are_stuck and None not in branches.blocked.values():
                return _why_it_waits([why for why in branches.blocked.values() if why])
        elif time.monotonic() - since > _patience(steps):
            return _changed(steps, f"now comes to {steps.held[0]}" if steps.held else "now goes on")


def _patience(steps: Steps) -> float:
    branches = steps.branches
    if branches.are_stuck:
        return DOUBT_SECONDS if len(branches.running) > 1 else 0
    awaits_a_cancel = branches.has_unblocked_step
    return sys.maxsize if awaits_a_cancel else LONGEST_REPLAY_STALL


def _why_it_waits(reasons: list[Failure]) -> Failure:
    """A limit comes first, then approvals, and then times and events."""
    pauses = [each for each in reasons if isinstance(each, NeedsApproval)]
    waits = [each for each in reasons if isinstance(each, Waiting)]
    until = min((each.until for each in waits if each.until is not None), default=None)
    for each in reasons:
        if not isinstance(each, NeedsApproval | Waiting):
            return each
    if pauses:
        pauses[0].calls = [call for pause in pauses for call in pause.calls]
        pauses[0].until = until
        return pauses[0]
    what = list(dict.fromkeys(map(str, waits)))
    listed = ", and ".join(what[:3]) + ", and more" * (len(what) > 3)
    return Waiting(f"the workflow {listed}: run it again later, or give wait=True", until)


def _changed(steps: Steps, instead: str) -> WorkflowChanged:
    missing = steps.order.missing
    assert missing is not None
    recorded = f"the {missing.kind} {missing.name}" if missing.name else f"a {missing.kind}"
    what = f"it {instead} without {recorded}, which it took before"
    if any((step.kind, step.name) == (missing.kind, missing.name) for step in steps.held):
        what = f"it now gives {recorded} other arguments than it did"
    return WorkflowChanged(
        f"the workflow has changed, so it was stopped: {what} (step {missing.after + 1}); "
        "put the change under `if await flow.has_change(...)`, or use a new id"
    )
