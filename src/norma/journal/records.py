"""A whole session with its subagents, read into memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .facts import Entry, Started, Stepped
from .owners import ANYONE, Tenancy
from .store import Journal, Stored, child_id, unknown


@dataclass
class SessionRecord:
    """A session's entries from root to leaf, with the records of its subagents."""

    id: str
    root: str | None
    stored: Sequence[Stored]
    subagents: dict[str, SessionRecord] = field(default_factory=dict)
    """By the id of the call that ran each."""
    tenancy: Tenancy = ANYONE

    @property
    def entries(self) -> list[Entry]:
        """Its entries, without where they are stored."""
        return [each.entry for each in self.stored]

    def walk(self) -> Iterator[SessionRecord]:
        """This record, and then those of its subagents at every depth."""
        yield self
        for subagent in self.subagents.values():
            yield from subagent.walk()


async def load(journal: Journal, session: str) -> SessionRecord:
    """Read a session and its subagents. Raises `SetupError` if there is no such session."""
    about = await journal.about(session)
    if about is None:
        raise unknown(session)
    stored = await journal.lineage(session)
    subagents = await subagents_of(journal, stored)
    return SessionRecord(session, about.root, stored, subagents, about.tenancy)


async def subagents_of(journal: Journal, stored: Sequence[Stored]) -> dict[str, SessionRecord]:
    """The records of the subagents that these entries' calls ran, by the id of each call.

    A fork's earlier subagents are filed under the session that called them.
    """
    calls = {
        child_id(session, fact.call_id): (session, fact.call_id)
        for _, session, (_, fact) in stored
        if type(fact) is Started and not fact.mutating
    }
    calls |= {
        fact.session: (fact.session.rpartition("/")[0], fact.session.rpartition("/")[2])
        for _, _, (_, fact) in stored
        if type(fact) is Stepped and "/" in fact.session
    }
    return {
        calls[child.id][1]: await load(journal, child.id)
        for caller in dict.fromkeys(session for session, _ in calls.values())
        for child in reversed(await journal.sessions(parent=caller))
        if child.id in calls
    }
