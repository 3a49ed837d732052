"""Running a call that was cleared: record the intent, run the tool, record the result."""

import asyncio
import logging
import math
import sys
import time
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from ..core.failures import (
    JournalError,
    NeedsApproval,
    OutOfTurns,
    OverBudget,
    PastDeadline,
    Stopped,
    ToolError,
)
from ..core.messages import Media, Status, ToolCall, ToolResult
from ..core.text import clean, keep_ends
from ..journal.facts import Finished, Started
from ..tools.definition import MAX_OUTPUT, Displayed
from ..tools.file_digests import FileDigests
from ..tools.results import displayable, drained_in_turns, render
from .draining import changing, is_draining
from .gateway import Gateway
from .hooks import HookFailed, as_text, stopped
from .hosts import SHELL_TOOLS, ask_about_refused, resume_question
from .screening import Cleared, Rejected, Unapproved, screen
from .secrecy import mask, run_tool

UNKNOWN = "This call was interrupted, so its outcome is unknown. Check before making it again."
NOT_RUN = "This call did not run, because the run was stopped first."
SUSPENDING = (NeedsApproval, OverBudget, PastDeadline, OutOfTurns, Stopped, JournalError)
"""From a resumable tool these end the whole run, and leave the call open for a resume."""
_CLEAN_UP = 0.05

_cleaning_up: set[asyncio.Task[ToolResult]] = set()
"""The loop keeps no task alive by itself."""
_log = logging.getLogger("norma")


async def make_call(gateway: Gateway, call: ToolCall) -> Unapproved | None:
    """Decide on a call that the journal has, and run it. Either way its result is recorded.

    Gives why it waits instead, if it needs an approval.
    """
    try:
        outcome = await screen(gateway, call)
    except Rejected as no:
        await finish(gateway, call, str(no), no.status)
        return None
    if isinstance(outcome, Unapproved):
        return outcome
    await execute(gateway, call, outcome)
    return None


async def execute(
    gateway: Gateway, asked: ToolCall | None, ready: Cleared, *, can_wait: bool = False
) -> Unapproved | None:
    """Run a call that was cleared, and record its start and its result.

    Args:
        gateway: That of the run which makes the call.
        asked: The call as the journal has it. None if its reply is still streaming.
        ready: The call as it will run.
        can_wait: Whether a question about a host that the call was refused may pause the run. That
            question is then returned, and `conclude` must be called at the resume.

    Raises:
        Failure: The run must end, as at a cancel, a limit or a hook's word. A tool's own error is
            not raised: it becomes the call's result.
    """
    if ready.tool.read_only or ready.tool.resumable:
        return await _execute(gateway, asked, ready, mutating=False, can_wait=can_wait)
    if halt := gateway.halt():
        raise halt
    async with changing():
        return await _execute(gateway, asked, ready, mutating=True, can_wait=can_wait)


async def _execute(
    gateway: Gateway, asked: ToolCall | None, ready: Cleared, *, mutating: bool, can_wait: bool
) -> Unapproved | None:
    call, tool = ready.call, ready.tool
    rewritten = None if call == asked else call
    await gateway.record(Started(call.id, mutating, rewritten))
    if mutating:
        await gateway.writer.journal.sync()
    if tool.interruptible:
        task = asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        try:
            result = await _outcome_by_the_deadline(gateway, ready)
        except asyncio.CancelledError as cancel:
            if not (tool.resumable or is_draining()):
                await _interrupted(gateway, ready, cancel)
            raise
        if task.cancelling() > cancels:
            if halt := gateway.halt():  # The tool swallowed the run's cancellation.
                await _report(gateway, ready, result)
                raise halt
            # Before 3.13, a task group that fails leaves one behind, which hides a deadline.
            while sys.version_info < (3, 13) and task.cancelling() > cancels:
                task.uncancel()
        return await _report(gateway, ready, result, can_ask=asked is not None, can_wait=can_wait)
    work = asyncio.create_task(_outcome(gateway, ready))
    try:
        result = await asyncio.shield(work)
    except asyncio.CancelledError:
        await _see_through(gateway, ready, work)
        raise
    return await _report(gateway, ready, result, can_ask=asked is not None, can_wait=can_wait)


async def conclude(gateway: Gateway, held: ToolResult) -> Unapproved | None:
    """Record a result that a question about hosts held back, unless that still has to wait."""
    outcome = await resume_question(gateway, held)
    if isinstance(outcome, Unapproved):
        return outcome
    await _record(gateway, outcome)
    return None


async def finish(gateway: Gateway, call: ToolCall, text: str, status: Status) -> None:
    """Record the result of a call that did not run to its end."""
    text = clean(keep_ends(mask(gateway, text), MAX_OUTPUT))
    await _record(gateway, ToolResult(call.id, call.name, text, status))


async def _see_through(gateway: Gateway, ready: Cleared, work: asyncio.Task[ToolResult]) -> None:
    """Half a change is worse than a late one. Only the deadline, or a second cancel, stops it."""
    try:
        left = gateway.scope.seconds_left(time.monotonic())
        if left is None or left > 0:
            await asyncio.wait([work], timeout=left)
    finally:
        if work.cancel():
            await asyncio.wait([work], timeout=_CLEAN_UP)
        if work.done() and not work.cancelled():
            await _report(gateway, ready, work.result())
        else:
            await finish(gateway, ready.call, UNKNOWN, "unknown")


async def _interrupted(gateway: Gateway, ready: Cleared, cancel: BaseException) -> None:
    """A tool may leave its output so far in a note. No hook can vet that now."""
    so_far = [] if _is_vetted(gateway) else getattr(cancel, "__notes__", [])
    await finish(gateway, ready.call, "\n".join([UNKNOWN, *so_far]), "unknown")


async def _outcome_by_the_deadline(gateway: Gateway, ready: Cleared) -> ToolResult:
    """A user's tool may take long to clean up once it is cancelled. It is left to do so."""
    scope = gateway.scope
    tool = ready.tool
    is_ours = tool.resumable or getattr(tool.function, "__module__", "").startswith("norma.")
    if is_ours or scope.deadline == math.inf:
        return await _outcome(gateway, ready)
    work = asyncio.create_task(_outcome(gateway, ready))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        work.cancel()
        await asyncio.wait([work], timeout=max(scope.deadline - time.monotonic(), 0) + _CLEAN_UP)
        if work.done():
            return work.result()
        _cleaning_up.add(work)
        work.add_done_callback(_cleaning_up.discard)
        raise


async def _outcome(gateway: Gateway, ready: Cleared) -> ToolResult:
    call, tool = ready.call, ready.tool
    context = gateway.context(call.id)
    status: Status = "error"
    media: tuple[Media, ...] = ()
    display = None
    try:
        value = await run_tool(gateway, ready, context)
        if type(value) is Displayed:
            display = displayable(value.display, partial(mask, gateway))
            value = value.value
        if isinstance(value, Iterator):
            value = await drained_in_turns(value)
        text, media = render(value)
        status = "ok"
    except ToolError as error:
        text = str(error)
    except Rejected as no:
        text = str(no)
        status = no.status
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        text = "Something that the tool waited for was cancelled."
    except (Exception, SystemExit) as error:
        ends_the_run = SUSPENDING if tool.resumable else JournalError
        if isinstance(error, ends_the_run):
            raise
        _log.info("the tool %s raised", tool.name, exc_info=True)
        text = f"{type(error).__name__}: {error}"
    text = clean(mask(gateway, text)) if text and not text.isspace() else "(no output)"
    if len(text) > tool.max_output:
        text = await _shorten(gateway, text, tool.max_output)
    return ToolResult(call.id, call.name, text, status, media, display)


async def _shorten(gateway: Gateway, text: str, limit: int) -> str:
    """The whole goes to a file only if the model can read that, and no hook has to vet it."""
    from ..tools.spill import spill

    if "Read" in gateway.tools.tools and not _is_vetted(gateway):
        return await spill(gateway.context(), text, limit)
    return keep_ends(text, limit)


def _is_vetted(gateway: Gateway) -> bool:
    return bool(gateway.hooks.at.keys() & {"PostToolUse", "PostToolUseFailure"})


async def _report(
    gateway: Gateway,
    ready: Cleared,
    result: ToolResult,
    *,
    can_ask: bool = False,
    can_wait: bool = False,
) -> Unapproved | None:
    notes = list(ready.notes)
    ending = None
    points = ["PostToolUse"]
    if result.is_error:
        points.append("PostToolUseFailure")
    for point in points:
        if point not in gateway.hooks.at:
            continue
        context = gateway.context(result.call_id)
        try:
            verdict = await gateway.hooks.fire(point, context, ready.call, result, put=_with_text)
        except HookFailed as failure:
            result = _withheld(result, str(failure))
            break
        except asyncio.CancelledError:
            await _record(gateway, _withheld(result, "the run was stopped"))
            raise
        result = _withheld(result, verdict.blocks[0]) if verdict.blocks else verdict.subject
        notes += verdict.notes
        if ending is None and verdict.end is not None:
            ending = stopped(point, verdict.end)
    if notes:
        result = replace(result, text=clean("\n\n".join([result.text, *notes])))
    if can_ask and ending is None and ready.tool.name in SHELL_TOOLS:
        try:
            outcome = await ask_about_refused(gateway, ready.call, result, can_wait=can_wait)
        except BaseException:
            await _record(gateway, result)
            raise
        if isinstance(outcome, Unapproved):
            return outcome
        result = outcome
    await _record(gateway, result)
    if ending is not None:
        raise ending
    return None


def _with_text(result: ToolResult, text: object) -> ToolResult:
    return replace(result, text=clean(as_text(result, text)), display=None)


def _withheld(result: ToolResult, why: str) -> ToolResult:
    text = clean(f"The call ran, but its result is withheld: {why}")
    return replace(result, text=text, media=(), display=None)


async def _record(gateway: Gateway, result: ToolResult) -> None:
    await gateway.record(Finished(result, gateway.kit.get(FileDigests).news()))
    gateway.emit(result)
