"""A journal that writes nothing, and lasts as long as its agent."""

import itertools
import os
import threading
import time
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field

from ..core.failures import SetupError
from .facts import Began, Compacted, Entry, InboxNote
from .owners import ANYONE, Tenancy
from .state import State
from .store import (
    TITLING,
    About,
    Claim,
    ExpiredAsk,
    Journal,
    Stored,
    Tip,
    busy,
    retitle,
    status,
    unknown,
)

KEPT = 1000
"""How many unnamed sessions are kept once they have completed, and how many that have not."""


@dataclass(slots=True)
class _Session:
    path: list[Stored] = field(default_factory=list)
    rewound: list[Stored] = field(default_factory=list)
    notes: dict[int, InboxNote] = field(default_factory=dict)
    compacted: int = 0
    epoch: int = 0
    claimed: bool = False
    root: str | None = None
    parent: str | None = None
    tenancy: Tenancy = ANYONE
    title: str | None = None
    reason: str | None = None
    created: float = field(default_factory=time.time)
    updated: float = 0

    def add(self, stored: Stored) -> None:
        self.updated, fact = stored.entry
        if type(fact) is Compacted:
            self.compacted = len(self.path)
        elif type(fact) in TITLING:
            self.title, self.reason = retitle(fact, self.title, self.reason)
        self.path.append(stored)

    def about(self, id: str) -> About:
        return About(
            id=id,
            title=self.title or "",
            root=self.root,
            parent=self.parent,
            status=status(self.claimed, self.reason),
            created=self.created,
            updated=self.updated,
            owner=self.tenancy.owner,
            labels=dict(self.tenancy.labels),
        )


class MemoryJournal(Journal):
    """A journal in this process's memory.

    Named sessions stay. Unnamed ones are forgotten in time, or a service would only grow.
    """

    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._subagents: dict[str, set[str]] = {}
        self._expired: dict[str, ExpiredAsk] = {}
        self._posted_to: set[str] = set()
        self._idle: dict[bool, dict[str, None]] = {True: {}, False: {}}
        self._prefix = os.urandom(4).hex()
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def new_id(self) -> str:
        """A random id, marked as that of a session which may be forgotten in time."""
        session = self._prefix + os.urandom(12).hex()
        with self._lock:
            self._sessions[session] = _Session()
            self._rest(session, finished=False)
        return session

    async def read(self, session: str, *, whole: bool = False) -> Sequence[Entry]:
        """A slice of the session's entries. Raises `SetupError` if it has been forgotten."""
        found = self._find(session)
        start = 0 if whole else found.compacted
        return [each.entry for each in found.path[start:]]

    async def keep(self, claim: Claim, state: State) -> None:
        """Do nothing, since the entries are at hand."""

    async def lineage(self, session: str) -> Sequence[Stored]:
        """A copy of the session's list of entries."""
        return list(self._find(session).path)

    async def tail(self, session: str, start: int = 0) -> Sequence[Stored]:
        """Search the session's list from its end."""
        path = self._find(session).path
        for index in reversed(range(len(path))):
            if path[index].id == start if start else type(path[index].entry.fact) is Began:
                return path[index:]
        return list(path)

    async def scan(
        self, kinds: Collection[str], since: float = 0, session: str | None = None
    ) -> AsyncIterator[Stored]:
        """Sort the entries of the sessions, and yield those that match."""
        chosen = dict(self._sessions) if session is None else {session: self._find(session)}
        for stored in sorted(
            each
            for id, found in chosen.items()
            for each in found.path + found.rewound
            if each.session == id
        ):
            if stored.entry.at >= since and stored.entry.fact.__struct_config__.tag in kinds:
                yield stored

    async def expired(
        self, since: float = 0, owner: str | None = None
    ) -> AsyncIterator[ExpiredAsk]:
        """Filter those that were kept."""
        for each in list(self._expired.values()):
            if each.at >= since and owner in (None, each.owner):
                yield each

    async def about(self, session: str) -> About | None:
        """Describe the session from the fields that each append keeps up to date."""
        found = self._sessions.get(session)
        return found.about(session) if found and found.path else None

    async def tenancy(self, session: str) -> Tenancy | None:
        """Those that its claims gave it."""
        return self._tenancy_of(session)

    async def owned(self, owner: str) -> list[str]:
        """Filter the sessions that are still in memory."""
        return [id for id, found in list(self._sessions.items()) if found.tenancy.owner == owner]

    async def sessions(
        self,
        *,
        root: str | None = None,
        parent: str | None = None,
        limit: int | None = None,
        tenancy: Tenancy = ANYONE,
        before: float | None = None,
    ) -> list[About]:
        """Filter and sort the sessions that are still in memory."""
        with self._lock:
            ids = self._sessions if parent is None else self._subagents.get(parent, ())
            listed = []
            for id in ids:
                found = self._sessions[id]
                is_here = found.path and found.parent == parent and root in (None, found.root)
                is_old = before is None or found.updated < before
                if is_here and is_old and tenancy.picks(found.tenancy):
                    listed.append(found.about(id))
        return sorted(listed, key=lambda about: about.updated)[::-1][:limit]

    async def claim(
        self,
        session: str,
        *,
        root: str | None = None,
        parent: str | None = None,
        tenancy: Tenancy = ANYONE,
    ) -> Claim:
        """Mark the session as claimed, which also keeps it from being forgotten."""
        with self._lock:
            given = (parent and self._tenancy_of(parent)) or tenancy
            earlier = self._tenancy_of(session)
            given.check(session, earlier)
            found = self._sessions.setdefault(session, self._find(session))
            if found.claimed:
                raise busy(session)
            for idle in self._idle.values():
                idle.pop(session, None)
            found.claimed = True
            found.tenancy = given.over(earlier)
            found.root = root or found.root
            found.epoch += 1
            if parent is not None:
                found.parent = parent
                self._subagents.setdefault(parent, set()).add(session)
            return Claim(session, found.epoch)

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        """Add the entry to the session's list, if the claim is still its latest."""
        found = self._held(claim)
        found.add(Stored(next(self._ids), claim.session, entry))
        if note is not None:
            found.notes.pop(note, None)

    async def graft(self, claim: Claim, kept: Sequence[Stored], added: Sequence[Entry]) -> None:
        """Rebuild the session's list. What is cut off stays visible to `scan`."""
        found = self._held(claim)
        found.rewound += found.path[len(kept) :]
        found.path = []
        found.notes = {}
        found.compacted = 0
        found.title = None
        new = [Stored(next(self._ids), claim.session, entry) for entry in added]
        for stored in (*kept, *new):
            found.add(stored)
        found.updated = time.time()

    async def plant(self, new: Sequence[tuple[Claim, Sequence[Entry]]]) -> None:
        """Check every claim first, and then fill each session."""
        for claim, _ in new:
            self._held(claim)
        for claim, entries in new:
            await self.graft(claim, (), entries)

    async def erase(self, claims: Sequence[Claim], kept: Sequence[ExpiredAsk] = ()) -> None:
        """Check every claim first, and then drop the sessions and their subagents."""
        with self._lock:
            for claim in claims:
                self._held(claim)
            for claim in claims:
                self._forget(claim.session)
            for each in kept:
                self._expired.setdefault(each.settled.ask, each)

    async def erase_expired(self, owner: str) -> None:
        """Keep only those of other owners."""
        with self._lock:
            self._expired = {id: each for id, each in self._expired.items() if each.owner != owner}

    async def scrub(self) -> None:
        """Do nothing, since nothing was written."""

    async def sync(self) -> None:
        """Do nothing, since there is no disk to wait for."""

    async def release(self, claim: Claim, *, finished: bool) -> None:
        """Free the session. An unnamed one joins those that are forgotten, oldest first."""
        with self._lock:
            found = self._sessions.get(claim.session)
            if found is not None and found.epoch == claim.epoch:
                found.claimed = False
                if self._is_unnamed(claim.session):
                    self._rest(claim.session, finished=finished)

    async def post(self, session: str, note: InboxNote) -> None:
        """Keep the note with the session, under a new id."""
        found = self._find(session)
        if session not in self._sessions:
            raise unknown(session)
        with self._lock:
            found.notes[next(self._ids)] = note
            self._posted_to.add(session)

    async def posted(self, after: int) -> dict[str, int]:
        """Look through the sessions that may have notes."""
        highest = {}
        with self._lock:
            for id in self._posted_to:
                highest[id] = max(list(self._find(id).notes), default=0)
            self._posted_to = {id for id, note in highest.items() if note}
        return {id: note for id, note in highest.items() if note > after}

    async def tips(self, sessions: Collection[str]) -> dict[str, Tip]:
        """Look up each session's last entry."""
        tips = {}
        for id in sessions:
            found = self._sessions.get(id)
            if found and found.path:
                tips[id] = Tip(found.path[-1].id, found.reason)
        return tips

    async def inbox(self, session: str) -> list[tuple[int, InboxNote]]:
        """A copy of the session's notes."""
        return list(self._find(session).notes.items())

    async def discard(self, session: str, note: int) -> None:
        """Drop the note, if it is still there."""
        self._sessions[session].notes.pop(note, None)

    def _tenancy_of(self, session: str) -> Tenancy | None:
        found = self._sessions.get(session)
        return found.tenancy if found and (found.path or found.tenancy.owner) else None

    def _is_unnamed(self, session: str) -> bool:
        return session.startswith(self._prefix) and len(session) == 32

    def _find(self, session: str) -> _Session:
        """An empty one if there is none."""
        found = self._sessions.get(session)
        if found is None and self._is_unnamed(session):
            raise SetupError(
                f"session {session!r} is no longer in memory, which keeps the last {KEPT:,} "
                "unnamed ones: name it with agent.session(name), or give the agent a journal="
            )
        return found or _Session()

    def _held(self, claim: Claim) -> _Session:
        found = self._sessions.get(claim.session)
        if found is None or found.epoch != claim.epoch:
            raise busy(claim.session)
        return found

    def _rest(self, session: str, *, finished: bool) -> None:
        idle = self._idle[finished]
        idle[session] = None
        if len(idle) > KEPT:
            oldest = next(iter(idle))
            del idle[oldest]
            self._forget(oldest)

    def _forget(self, session: str) -> None:
        found = self._sessions.pop(session, None)
        self._posted_to.discard(session)
        if found is not None and found.parent in self._subagents:
            self._subagents[found.parent].discard(session)
        for subagent in self._subagents.pop(session, ()):
            self._forget(subagent)
