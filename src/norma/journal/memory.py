"""A journal that writes nothing, and lasts as long as its agent."""

import itertools
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..core.failures import SetupError
from .facts import Compacted, Entry, Note
from .store import Claim, busy, unknown

KEPT = 1000
"""How many unnamed sessions are kept once they have completed, and how many that have not."""


@dataclass(slots=True)
class _Session:
    entries: list[Entry] = field(default_factory=list)
    notes: dict[int, Note] = field(default_factory=dict)
    compacted: int = 0
    epoch: int = 0
    claimed: bool = False


class MemoryJournal:
    """Named sessions stay. Unnamed ones are forgotten in time, or a service would only grow."""

    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._idle: dict[bool, dict[str, None]] = {True: {}, False: {}}
        self._prefix = os.urandom(4).hex()
        self._note_ids = itertools.count()
        self._lock = threading.Lock()

    def new_id(self) -> str:
        session = self._prefix + os.urandom(12).hex()
        with self._lock:
            self._sessions[session] = _Session()
            self._rest(session, finished=False)
        return session

    async def read(self, session: str, *, whole: bool = False) -> Sequence[Entry]:
        found = self._find(session)
        return found.entries[0 if whole else found.compacted :] if found else []

    async def claim(self, session: str) -> Claim:
        with self._lock:
            found = self._find(session) or self._sessions.setdefault(session, _Session())
            if found.claimed:
                raise busy(session)
            for idle in self._idle.values():
                idle.pop(session, None)
            found.claimed = True
            found.epoch += 1
            return Claim(session, found.epoch)

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        found = self._sessions.get(claim.session)
        if found is None or found.epoch != claim.epoch:
            raise busy(claim.session)
        if type(entry.fact) is Compacted:
            found.compacted = len(found.entries)
        found.entries.append(entry)
        if note is not None:
            found.notes.pop(note, None)

    async def sync(self) -> None:
        """There is no disk to wait for."""

    async def release(self, claim: Claim, *, finished: bool) -> None:
        with self._lock:
            self._sessions[claim.session].claimed = False
            if claim.session.startswith(self._prefix):
                self._rest(claim.session, finished=finished)

    async def post(self, session: str, note: Note) -> None:
        if (found := self._find(session)) is None:
            raise unknown(session)
        found.notes[next(self._note_ids)] = note

    async def inbox(self, session: str) -> list[tuple[int, Note]]:
        return list(found.notes.items()) if (found := self._find(session)) else []

    async def discard(self, session: str, note: int) -> None:
        self._sessions[session].notes.pop(note, None)

    def _find(self, session: str) -> _Session | None:
        found = self._sessions.get(session)
        if found is None and session.startswith(self._prefix):
            raise SetupError(
                f"session {session!r} is no longer in memory, which keeps the last {KEPT:,} "
                "unnamed ones: name it with agent.session(name), or give the agent a journal="
            )
        return found

    def _rest(self, session: str, *, finished: bool) -> None:
        idle = self._idle[finished]
        idle[session] = None
        if len(idle) > KEPT:
            oldest = next(iter(idle))
            del idle[oldest], self._sessions[oldest]
