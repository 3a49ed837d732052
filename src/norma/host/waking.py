"""Queueing waiting jobs again: at their time, at a post, once approved, or once there is money.

A waiting job is only a row. Posts and times are acted on as they come. A sweep of all the rows
finds the rest, and is the rarer the more there are, so an idle host's load does not grow with them.
"""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

from ..core.failures import JournalError, NeedsApproval, SetupError
from ..core.limits import Account
from ..journal.approvals import pending
from ..journal.facts import Sent
from ..journal.news import posts_in
from ..journal.store import Journal
from .jobs import Job, Wait
from .money import unspent
from .rows import Rows

T = TypeVar("T")

_SWEEP_SECONDS = 0.5
_REMOTE_SWEEP_SECONDS = 2
_SWEPT_A_SECOND = 300
_AT_ONCE = 500

_log = logging.getLogger("norma")


class HasRows(Protocol):
    """What is needed here of a queue. `Jobs` says more of each."""

    async def look(self, read: Callable[[Rows], T]) -> T:
        """Read the rows."""

    async def change(self, write: Callable[[Rows], T]) -> T:
        """Write to the rows."""


class Waker:
    """Wakes the waiting jobs of one queue, whose sessions are in `journal`."""

    def __init__(self, queue: HasRows, journal: Journal) -> None:
        self._queue = queue
        self._journal = journal
        self._stirred = asyncio.Event()
        self._new: list[Wait] = []
        self._posted: set[str] = set()
        self._swept_posts: dict[str, int] = {}
        self._next_sweep = 0.0
        self._next_due = math.inf

    def note(self, job: Job) -> None:
        """Hear of a change to a job. What it now waits for may have happened already."""
        if job.status == "waiting":
            self._new.append(job.wait)
            self._next_due = min(self._next_due, job.due or math.inf)
            self._stirred.set()

    def _note_post(self, session: str) -> None:
        self._posted.add(session)
        self._stirred.set()

    async def run(self) -> None:
        """Wake jobs until this is cancelled."""
        with posts_in(self._journal).listening(None, self._note_post):
            while True:
                self._stirred.clear()
                try:
                    await self._wake_those_ready()
                except JournalError:  # The next sweep makes up for what was missed.
                    self._swept_posts = {}
                    self._next_sweep = 0
                    await asyncio.sleep(_REMOTE_SWEEP_SECONDS)
                to_sweep = self._next_sweep - time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(to_sweep, self._next_due - time.time())):
                        await self._stirred.wait()

    async def _wake_those_ready(self) -> None:
        if time.monotonic() >= self._next_sweep:
            await self._sweep()
        if time.time() >= self._next_due:
            await self._wake_those_due()
        waits, self._new = self._new, []
        posted, self._posted = self._posted, set()
        for sessions in _in_parts(list(_with_callers(posted))):
            waits += await self._queue.look(lambda rows: rows.waits_in(sessions))  # noqa: B023
        await self.wake_if_over(waits)

    async def _wake_those_due(self) -> None:
        while due := await self._queue.look(lambda rows: rows.waits_due(_AT_ONCE)):
            await self._wake(due)
        self._next_due = await self._queue.look(Rows.next_due)

    async def _sweep(self) -> None:
        waits = await self._queue.look(Rows.waits)
        least = _REMOTE_SWEEP_SECONDS if self._journal.remote else _SWEEP_SECONDS
        self._next_sweep = time.monotonic() + max(least, len(waits) / _SWEPT_A_SECOND)
        if not waits:
            return
        self._next_due = min(wait.until or math.inf for wait in waits)
        await self._wake(await self._funded(waits))
        await self.wake_if_over(await self._posted_to(waits) + await self._moved_on(waits))

    async def _posted_to(self, waits: Sequence[Wait]) -> list[Wait]:
        """A host may have died between storing a wait and looking in its inbox."""
        before = self._swept_posts
        posts = await self._journal.posted(0)
        self._swept_posts = {}
        sessions = _with_callers(posts)
        found = []
        for wait in waits:
            if wait.session in sessions:
                key = f"{wait.job} {wait.starts}"
                self._swept_posts[key] = posts.get(wait.session, 0)
                if before.get(key) != self._swept_posts[key]:
                    found.append(wait)
        return found

    async def _moved_on(self, waits: Sequence[Wait]) -> list[Wait]:
        """Those whose calls someone has answered by going on in the session."""
        approvals = [wait for wait in waits if wait.for_approval]
        tips = await self._journal.tips([wait.session for wait in approvals])
        going_on = {id for id, tip in tips.items() if tip.reason != NeedsApproval.reason}
        return [wait for wait in approvals if wait.session in going_on]

    async def _funded(self, waits: Sequence[Wait]) -> list[Wait]:
        left: dict[Account, int] = {}
        for budget in {wait.money.budget for wait in waits if wait.money}:
            with suppress(SetupError):  # It is kept in a journal that this host does not know.
                left[budget] = await unspent(self._journal, budget) or 0
        return [w for w in waits if w.money and left.get(w.money.budget, 0) >= w.money.needs]

    async def wake_if_over(self, waits: Sequence[Wait]) -> bool:
        """Queue each job that has its answers, a new post or its money. True if any has."""
        over = await self._funded(waits)
        for wait in waits:
            try:
                if await self._is_over(wait):
                    over.append(wait)
            except JournalError as error:  # One damaged session must not hold up the others.
                _log.debug("job %s goes on waiting: %s", wait.job, error)
            await asyncio.sleep(0)
        await self._wake(over)
        return bool(over)

    async def _is_over(self, wait: Wait) -> bool:
        journal = self._journal
        posts = [note for id, note in await journal.inbox(wait.session) if id > wait.seen_post]
        if not wait.for_approval:
            return bool(posts)
        if any(isinstance(note, Sent) for note in posts):  # Another branch may wait for that.
            return True
        if await journal.about(wait.session) is None:
            return False
        return not await pending(journal, wait.session)

    async def _wake(self, waits: Sequence[Wait]) -> None:
        for part in _in_parts(waits):
            await self._queue.change(lambda rows: rows.wake(part))  # noqa: B023


def _with_callers(sessions: Collection[str]) -> set[str]:
    """A subagent's calls are answered in its own session, whose id starts with its caller's."""
    found: set[str] = set()
    for session in sessions:
        found.update(itertools.accumulate(session.split("/"), "{}/{}".format))
    return found


def _in_parts(items: Sequence[T]) -> Iterable[Sequence[T]]:
    return (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))
