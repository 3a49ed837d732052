"""From where a user says that a journal is, to the storage that keeps it."""

import os
import re

from ..core.failures import SetupError
from ..system.extras import install_command
from ..system.paths import Paths, private_dir
from .memory import MemoryJournal
from .store import Journal

_POSTGRES = re.compile(r"^\s*postgres(ql)?(\+\w+)?://", re.IGNORECASE)


def usual_place() -> str:
    """The journal that commands and named budgets share, unless told otherwise."""
    return str(private_dir(Paths("norma").data) / "journal.db")


def open_journal(place: str | os.PathLike[str] | None) -> Journal:
    """The journal at a path or a PostgreSQL URL. None, or ":memory:", gives a new one in memory.

    Raises:
        SetupError: It is neither, or PostgreSQL's driver is not installed.
    """
    if place is None or place == ":memory:":
        return MemoryJournal()
    if isinstance(place, str) and _POSTGRES.match(place):
        try:
            from .postgres.journal import PostgresJournal
        except ImportError as error:
            raise SetupError(f"PostgreSQL needs: {install_command('postgres')}") from error
        return PostgresJournal.at(_POSTGRES.sub("postgresql://", place).strip())
    if not isinstance(place, str | os.PathLike) or "://" in str(place) or not str(place):
        raise SetupError(
            'journal= takes the path of an SQLite file, such as "runs.db", or a postgresql:// URL'
        )
    from .sqlite import SqliteJournal

    return SqliteJournal.at(place)
