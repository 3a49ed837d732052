"""Moving a SQLite journal, with its named budgets and its projects' jobs, into PostgreSQL.

Every table of the file is copied as it is, keys and all, so the database must have none of its own
rows. It is one transaction: all arrives, or nothing.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from ...core.database_files import WRITERS
from ...core.failures import JournalError, SessionBusy, SetupError
from ...journal.database import Transaction
from ...journal.holders import Holder
from ...journal.postgres.journal import PostgresJournal
from ...journal.postgres.pool import Statements
from ...journal.sqlite import SqliteJournal
from ...system.paths import Paths
from ..jobs import UNFINISHED
from ..places import digest, session_id
from ..table import Table
from .rows import SharedRows
from .shared_queue import make_tables

MOVED = ".moved"
"""Added to the name of a queue's file, so that no host runs its jobs a second time."""

_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
_IDENTITIES = """
    SELECT attname, pg_get_serial_sequence(?1, attname) FROM pg_attribute
    WHERE attrelid = ?1::regclass AND attidentity != ''
"""
_UNUSED_SESSIONS = """
    DELETE FROM sessions WHERE holder IS NULL AND NOT EXISTS (SELECT FROM entries)
"""


class Moved(NamedTuple):
    """What a move has done."""

    rows: dict[str, int]
    """How many each of the journal's tables had."""
    jobs: dict[str, int]
    """How many each project had. The project's folder is the name of its queue."""


async def move(file: Path, to: PostgresJournal, projects: Iterable[Path] = ()) -> Moved:
    """Copy a journal into an empty one, with the jobs of the projects that it has sessions of.

    The journal's file keeps all that it had. Each queue's file is renamed.

    Args:
        file: The SQLite journal.
        to: The journal in PostgreSQL.
        projects: Further folders whose jobs are to move, as they may have no session yet.

    Raises:
        SetupError: There is no such file, or the database is not empty.
        SessionBusy: A process is using the file or one of the queues.
        JournalError: Either side failed. Nothing has moved.
    """
    if not file.is_file():
        raise SetupError(f"there is no journal {file}: check the path")
    source = SqliteJournal.at(file)
    queues = await _queues(source, projects)
    await make_tables(to)
    _require_unused(source.path, source.holder())
    for path in queues.values():
        _require_unused(path)

    def copy_all(db: Transaction) -> Moved:
        assert isinstance(db, Statements)
        with ExitStack() as stack:
            rows = _copy_journal(stack.enter_context(_frozen(source.path)), db)
            jobs = {}
            for name, path in queues.items():
                jobs[name] = _copy_queue(stack.enter_context(_frozen(path)), db, name)
            return Moved(rows, jobs)

    try:
        moved = await to.transact(copy_all)
    except sqlite3.Error as error:
        raise JournalError(f"nothing was moved, as {file} cannot be read: {error}") from None
    for path in queues.values():
        for part in path.parent.glob(f"{path.name}*"):
            if part.is_file() and MOVED not in part.name:
                part.replace(part.with_name(part.name.replace(path.name, path.name + MOVED)))
    return moved


async def _queues(source: SqliteJournal, projects: Iterable[Path]) -> dict[str, Path]:
    """By project. A queue's file is named after that, and does not say which journal it uses."""
    query = "SELECT DISTINCT root FROM sessions WHERE root IS NOT NULL"
    roots = [root for (root,) in await source.look(lambda db: db.execute(query, ()).fetchall())]
    found = {}
    for root in dict.fromkeys([*map(str, projects), *roots]):
        for data in (source.path.parent, Paths("norma").data):
            path = data / "hosts" / f"{digest(root)}.db"
            if root not in found and path.is_file() and await _is_of(source, root, path):
                found[root] = path
    return found


async def _is_of(source: SqliteJournal, root: str, queue: Path) -> bool:
    """Not if its jobs have begun in another journal. Opening it also brings it up to date."""
    with closing(Table(queue)) as table:
        jobs = await table.look(lambda rows: rows.having(UNFINISHED))
    sessions = [
        session_id(job.session, job.work.workspace or root)
        for job in jobs
        if job.progress.runs or job.waits_in
    ]
    return not sessions or bool(await source.tips(sessions))


def _require_unused(path: Path, own: str = "") -> None:
    with closing(Holder(path)) as holder:
        others = {each.name for each in path.with_name(path.name + WRITERS).iterdir()}
        if any(map(holder.is_alive, others - {own, holder.name})):
            raise SessionBusy(f"a process is using {path}: stop its hosts and runs, and move again")


def _frozen(path: Path) -> closing[sqlite3.Connection]:
    """Nobody can write to the file until this is closed."""
    db = sqlite3.connect(path, isolation_level=None)
    try:
        db.execute("BEGIN IMMEDIATE")
    except BaseException:
        db.close()
        raise
    return closing(db)


def _copy_journal(source: sqlite3.Connection, db: Statements) -> dict[str, int]:
    tables = [name for (name,) in source.execute(_TABLES)]
    names = ", ".join(map(_quoted, [*tables, "jobs"]))
    db.script(f"LOCK TABLE {names} IN EXCLUSIVE MODE; {_UNUSED_SESSIONS}")
    for table in [*tables, "jobs"]:
        if db.script(f"SELECT FROM {_quoted(table)} LIMIT 1").rowcount:
            raise SetupError(
                f"nothing was moved, as the database has {table} of its own: add schema=NAME to "
                "its URL, for an empty journal"
            )
    counts = {}
    last_keys = dict(source.execute("SELECT name, seq FROM sqlite_sequence").fetchall())
    for table in tables:
        rows = source.execute(f"SELECT * FROM {_quoted(table)}")
        counts[table] = _copy(db, table, [column[0] for column in rows.description], rows)
        for column, sequence in db.execute(_IDENTITIES, (_quoted(table),)).fetchall():
            last = f"greatest(max({_quoted(column)}), ?, 1)"
            query = f"SELECT setval(?, {last}) FROM {_quoted(table)}"
            db.execute(query, (sequence, last_keys.get(table, 0)))
    db.script(f"ANALYZE {names}")
    return counts


def _copy_queue(source: sqlite3.Connection, db: Statements, name: str) -> int:
    """A job that was running has no owner here, so the first worker takes it up."""
    shared = SharedRows(db, name)
    shared.task_queue()
    shared.lock()
    rows = source.execute("SELECT * FROM jobs")
    columns = [column[0] for column in rows.description]

    def renamed() -> Iterator[Sequence[Any]]:
        for row in rows:
            values = dict(zip(columns, row, strict=True)) | {"queue": name, "owner": ""}
            yield list(values.values())

    count = _copy(db, "jobs", columns, renamed())
    for who, why in source.execute("SELECT who, why FROM pauses"):
        shared.pause(who, why)
    shared.stir_all()
    return count


def _copy(db: Statements, table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> int:
    listed = ", ".join(map(_quoted, columns))
    return db.copy(f"COPY {_quoted(table)} ({listed}) FROM STDIN", rows)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
