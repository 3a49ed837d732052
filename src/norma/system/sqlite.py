"""Open a SQLite file that several processes share, and bring its tables up to date."""

from __future__ import annotations

import os
import re
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

_LAST_VERSION = 2**31 - 1
_STAMP = """
    SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version
"""

_creating = threading.Lock()
"""Closing a file drops all of a process's locks on it, so no thread may connect meanwhile."""


class MigrationError(sqlite3.DatabaseError):
    """The database is newer or another program's, or a migration is misnamed or failed."""


def connect(
    path: str | os.PathLike[str], *, page_size: int | None = None, timeout: float = 5
) -> sqlite3.Connection:
    """Open a database in autocommit mode, with foreign keys on, for use from any thread.

    A new file has mode 0600, a write-ahead log and pages of `page_size` bytes. A file that is
    already there may be another program's, so opening it changes nothing. A statement waits for
    a lock for `timeout` seconds.

    A folder that already exists keeps its mode.
    """
    file = Path(os.path.realpath(path))
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _creating, suppress(FileExistsError):
        file.touch(mode=0o600, exist_ok=False)
    db = sqlite3.connect(file, timeout=timeout, isolation_level=None, check_same_thread=False)
    try:
        db.execute("PRAGMA foreign_keys = ON")
        if db.execute("PRAGMA page_count").fetchone() == (0,):
            if page_size is not None:
                db.execute(f"PRAGMA page_size = {page_size:d}")
            _use_log(db)
    except BaseException:
        db.close()
        raise
    return db


def is_busy(error: Exception) -> bool:
    """Whether an error says only that another connection has a lock."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _use_log(db: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that a change of journal mode needs."""
    [(milliseconds,)] = db.execute("PRAGMA busy_timeout").fetchall()
    deadline = time.monotonic() + milliseconds / 1000
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() >= deadline:
                raise
        time.sleep(0.002)


def migrate(db: sqlite3.Connection, folder: str | Traversable, *, adopt: bool = False) -> None:
    """Apply each `NNNN_name.sql` in `folder` that the database lacks, wholly or not at all.

    The first file's name marks the database as this application's, so it must never change.
    `adopt` takes over a database that has no mark, from its `user_version` on.

    They go in numeric order, and any number of processes may do this at once. `folder` may come
    from `importlib.resources.files`.
    """
    scripts = _scripts(Path(folder) if isinstance(folder, str) else folder)
    mark = zlib.crc32(scripts[min(scripts)].name.encode()) >> 1
    latest = max(scripts)
    if adopt and db.execute("PRAGMA application_id").fetchone() == (0,):
        db.execute(f"PRAGMA application_id = {mark}")
    behind = _version(db, mark, latest) < latest
    _use_log(db)  # A restored backup has lost it.
    while behind:
        with db:
            db.execute("BEGIN IMMEDIATE")
            done = _version(db, mark, latest)  # Another process may have got here first.
            if done == latest:
                return
            number = min(number for number in scripts if number > done)
            _apply(db, scripts[number])
            db.execute(f"PRAGMA application_id = {mark}")
            db.execute(f"PRAGMA user_version = {number}")
        behind = number < latest


def _scripts(folder: Traversable) -> dict[int, Traversable]:
    scripts: dict[int, Traversable] = {}
    for file in folder.iterdir():
        if file.name.startswith(".") or not file.name.lower().endswith(".sql") or file.is_dir():
            continue
        digits = re.match("[0-9]+", file.name)
        number = int(digits[0]) if digits else 0
        if not 0 < number <= _LAST_VERSION:
            raise MigrationError(
                f"{file.name} must start with a number from 1 to {_LAST_VERSION}, "
                "as in 0001_tables.sql"
            )
        if number in scripts:
            raise MigrationError(
                f"{scripts[number].name} and {file.name} have the same number: change one"
            )
        scripts[number] = file
    if not scripts:
        raise MigrationError(f"{folder} has no migration: add one, such as 0001_tables.sql")
    return scripts


def _version(db: sqlite3.Connection, mark: int, latest: int) -> int:
    owner, version, has_tables = db.execute(_STAMP).fetchone()
    if owner != mark and (owner or version or has_tables):
        raise MigrationError("this database belongs to another program")
    if version > latest:
        raise MigrationError(
            f"this database has version {version}, and this program knows only {latest}: "
            "upgrade the program"
        )
    return int(version)


def _apply(db: sqlite3.Connection, script: Traversable) -> None:
    """`executescript` would commit first, and so would a COMMIT in the script."""
    db.set_authorizer(
        lambda action, *_: (
            sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
        )
    )
    try:
        for statement in _statements(script.read_text(encoding="utf-8-sig")):
            db.execute(statement).fetchall()
    except (sqlite3.Error, UnicodeError) as error:
        denied = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_AUTH
        why = "each file is already one transaction, so remove BEGIN and COMMIT"
        raise MigrationError(
            f"{script.name} was not applied: {why if denied else error}"
        ) from error
    finally:
        db.set_authorizer(None)


def _statements(script: str) -> Iterator[str]:
    start = 0
    for semicolon in re.finditer(";", script):
        if sqlite3.complete_statement(statement := script[start : semicolon.end()]):
            yield statement
            start = semicolon.end()
    yield script[start:]
