"""Staying with a workflow that waits, outside any run, until it can go on."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from ...core.failures import NeedsApproval, Waiting
from ...gateway.gateway import cancellation
from ...journal.approvals import paused_calls
from ...journal.facts import Cancel, Sent
from ...journal.news import entries_in, posts_in
from ...journal.sending import awaited
from ...journal.store import Journal, child_id

_BUSY_SECONDS = 1


def skip_to(until: float, *, awaits_event: bool) -> bool:
    """Whether the clock has been put forward to then. Only a test's virtual one can be."""
    return False


async def can_go_on(
    journal: Journal, session: str, stop: Waiting | NeedsApproval, seen: Collection[int]
) -> bool:
    """Whether its time has come, its calls are answered, or it has an event that it has not seen.

    Raises:
        Cancelled: Somebody has cancelled it.
    """
    notes = [note for id, note in await journal.inbox(session) if id not in seen]
    if any(isinstance(note, Cancel) for note in notes):
        failure = cancellation(using_tools=False)
        failure.result = stop.result
        raise failure
    if any(isinstance(note, Sent) for note in notes):
        return True
    if stop.until is not None and stop.until <= time.time():
        return True
    if isinstance(stop, Waiting):
        awaits_event = bool(await awaited(journal, session))
        return stop.until is not None and skip_to(stop.until, awaits_event=awaits_event)
    return await _are_answered(journal, session, stop)


async def until_it_can_go_on(
    journal: Journal, session: str, stop: Waiting | NeedsApproval, seen: Collection[int]
) -> None:
    """Wait for `can_go_on`, or for another caller to move it on. This holds no claim."""
    waits = (await journal.state(session)).open_steps.keys()
    posted = asyncio.Event()

    def hear(id: str) -> None:
        if id == session or id.startswith(child_id(session, "")):
            posted.set()

    # An agent's calls are answered in its own session.
    posts = posts_in(journal).listening(session if isinstance(stop, Waiting) else None, hear)
    with posts, entries_in(journal).listening(session, hear):
        while True:
            posted.clear()
            about = await journal.about(session)
            is_running = about is not None and about.status == "running"
            if not is_running:
                state = await journal.state(session)
                has_moved = state.run.reason != stop.reason or state.open_steps.keys() != waits
                if has_moved or await can_go_on(journal, session, stop, seen):
                    return
            due = stop.until and stop.until - time.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_SECONDS if is_running else due):
                    await posted.wait()


async def _are_answered(journal: Journal, session: str, pause: NeedsApproval) -> bool:
    """Not if one of them is in a session that is not the workflow's, and so cannot be seen."""
    answered = {each.call.id for each in await paused_calls(journal, session) if each.answer}
    return all(call.id in answered for call in pause.calls)
