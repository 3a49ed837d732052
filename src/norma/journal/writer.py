"""`Writer`, through which a run appends to its session."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable

from ..core.failures import JournalError
from ..core.result import Call
from ..system.threads import LockForEachLoop
from .cancels import to_the_end
from .facts import CRASHED, Began, Compacted, Entry, Fact, Finished, Replied, Said, Started
from .owners import ANYONE, Tenancy
from .state import State
from .store import Claim, Journal

_SNAPSHOT_AFTER = 2000
"""Entries, which take about 20 ms to read."""

watchers: list[Callable[[Writer, Fact | None], None]] = []
"""Each is told of every fact once it counts, and of None as a writer closes. None may raise."""


class Writer:
    """Appends facts to one session, and keeps `state` in step with what was stored."""

    def __init__(self, journal: Journal, claim: Claim, state: State) -> None:
        self.journal = journal
        self.session = claim.session
        self.state = state
        self.claim = claim
        self._turn = LockForEachLoop()
        """From another loop comes only the money of a tool's own asks, in whatever order."""
        self._in_step = True
        """False once an append has failed, since it may have been stored all the same."""

    @classmethod
    async def open(
        cls,
        journal: Journal,
        session: str,
        root: str | None = None,
        parent: str | None = None,
        *,
        after: Writer | None = None,
        tenancy: Tenancy = ANYONE,
    ) -> Writer:
        """Claim a session, and read where it stands.

        Args:
            after: An earlier writer of it. If there has been none since, nothing is read.
            tenancy: Whose it must be, and labels to give it.

        Raises:
            SessionBusy: Another writer has it.
            WrongOwner: It is not that owner's.
        """
        claim = await journal.claim(session, root=root, parent=parent, tenancy=tenancy)
        if after is not None and after._in_step and claim.epoch == after.claim.epoch + 1:
            state = after.state.snapshot()
            state.messages = list(state.messages)
            state.applied = after.state.applied
            return cls(journal, claim, state)
        try:
            return cls(journal, claim, await journal.state(session))
        except BaseException:
            await journal.release(claim, finished=False)
            raise

    async def record(self, fact: Fact, note: int | None = None) -> None:
        """Append a fact, and take the note that it came from out of the inbox."""
        if self.journal.remote:
            await to_the_end(self._record_in_turn(fact, note))
        else:
            await self._record_in_turn(fact, note)

    async def sum_up(self) -> None:
        """Record where the run stands, so that nothing before this need be read again."""

        async def in_turn() -> None:
            async with self._turn.here():
                await self._record(Compacted((), self.state.carried(), "auto", 0), None)

        await to_the_end(in_turn())

    async def _record_in_turn(self, fact: Fact, note: int | None) -> None:
        async with self._turn.here():
            await self._record(fact, note)

    async def _record(self, fact: Fact, note: int | None) -> None:
        entry = Entry(time.time(), fact)
        try:
            await self._store(entry, note)
        except BaseException:
            self._in_step = False
            raise
        self.state.apply(entry)
        for watch in watchers:
            watch(self, fact)

    async def _store(self, entry: Entry, note: int | None) -> None:
        await self.journal.append(self.claim, entry, note)

    async def note_crash(self) -> None:
        """Record a crash if the last run has no end.

        Call it before anything else is recorded, so that the time since is not taken for work.
        """
        if self.state.run.reason is None:
            await self.record(CRASHED)

    async def all_calls(self) -> list[Call]:
        """The latest run's calls. Those from before a compaction are read back only now."""
        run = self.state.run
        if not run.all_calls:
            with contextlib.suppress(JournalError):
                run = State(await self.journal.read(self.session, whole=True), keep_calls=True).run
        return run.calls + self.state.turn.finished

    async def close(self) -> None:
        """Tell the watchers, store a snapshot if the session has grown long, and release it."""
        for watch in watchers:
            watch(self, None)
        try:
            if self.state.applied >= _SNAPSHOT_AFTER and self._in_step:
                await self.journal.keep(self.claim, self.state)
                self.state.applied = 0
        finally:
            await self.journal.release(self.claim, finished=self.state.run.reason == "completed")


class OneCallWriter(Writer):
    """For runs of one call, whose result leaves only once their end is recorded.

    A fact that neither spends nor changes anything counts at once, and is stored with the next
    that does, or with the end. So a read takes one transaction.
    """

    def __init__(self, journal: Journal, claim: Claim, state: State) -> None:
        super().__init__(journal, claim, state)
        self._unstored: list[Entry] = []
        self._storing = asyncio.Lock()

    async def _store(self, entry: Entry, note: int | None) -> None:
        async with self._storing:
            match entry.fact:
                case Began() | Said() | Replied() | Started(mutating=False) | Finished():
                    self._unstored.append(entry)
                case _:
                    await self.journal.extend(self.claim, [*self._unstored, entry])
                    self._unstored.clear()
            if note is not None:
                await self.journal.discard(self.session, note)
