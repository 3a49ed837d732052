"""What every kind of journal storage does."""

import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..core.failures import SessionBusy, SetupError
from .facts import Entry, Note


class Claim(NamedTuple):
    """The right to write to a session, until it is released or its process dies."""

    session: str
    epoch: int


class Journal(Protocol):
    def new_id(self) -> str:
        """A name for a session that was given none."""

    async def read(self, session: str, *, whole: bool = False) -> Sequence[Entry]:
        """The entries down to the session's leaf; none if it does not exist.

        They start at its latest compaction, or with `whole` at its root.
        """

    async def claim(self, session: str) -> Claim:
        """Become the session's one writer, making it if needed. Raises `SessionBusy`."""

    async def append(self, claim: Claim, entry: Entry, note: int | None = None) -> None:
        """Add an entry below the leaf, and with it take the note that it came from."""

    async def sync(self) -> None:
        """Wait until what was appended would survive a power cut, not only a crash."""

    async def release(self, claim: Claim, *, finished: bool) -> None:
        """`finished` says that the session's last run completed."""

    async def post(self, session: str, note: Note) -> None: ...

    async def inbox(self, session: str) -> list[tuple[int, Note]]: ...

    async def discard(self, session: str, note: int) -> None: ...


def open_journal(place: str | os.PathLike[str] | None) -> Journal:
    if place is None or place == ":memory:":
        from .memory import MemoryJournal

        return MemoryJournal()
    if not isinstance(place, str | os.PathLike) or "://" in str(place) or not str(place):
        raise SetupError('journal= takes the path of an SQLite file, such as "runs.db"')
    from .sqlite import SqliteJournal

    return SqliteJournal.at(place)


def busy(session: str) -> SessionBusy:
    return SessionBusy(f"another run is writing to session {session!r}: wait for it, or cancel it")


def unknown(session: str) -> SetupError:
    return SetupError(f"this journal has no session {session!r}: check the id and the journal")


def child_id(session: str, call_id: str) -> str:
    """The session of the subagent that a call runs."""
    return f"{session}/{call_id}"
