"""The upkeep of a shared file's log."""

import sqlite3
import time
from contextlib import closing

import pytest

from norma import Failure
from norma.system.sqlite_file import SqliteFile


@pytest.fixture
def file(tmp_path):
    (tmp_path / "0001_notes.sql").write_text("CREATE TABLE notes (text BLOB);")
    with closing(SqliteFile(tmp_path / "notes.db", tmp_path, Failure)) as made:
        yield made


async def test_no_checkpoint_runs_while_the_log_could_start_over(file, monkeypatch):
    """That is what the WAL-reset bug needs, in SQLite before 3.51.3."""
    connections, guarded = [], []

    def connect(*arguments, usual=sqlite3.connect, **options):
        connections.append(db := usual(*arguments, **options))
        db.set_trace_callback(note)
        return db

    def note(statement):
        if "wal_checkpoint" in statement:
            guarded.append(any(db.in_transaction for db in connections[1:]))

    monkeypatch.setattr(sqlite3, "connect", connect)
    file.rows("PRAGMA synchronous = OFF")
    for _ in range(500):
        file.rows("INSERT INTO notes VALUES ('x')")
    while len(guarded) < 2:
        time.sleep(0.001)
    await file.scrub()
    assert len(guarded) >= 4 and all(guarded)
    assert {db.execute("PRAGMA wal_autocheckpoint").fetchone() for db in connections[:2]} == {(0,)}
    assert file.rows("SELECT count(*) FROM notes") == [(500,)]


def test_a_few_large_commits_are_moved_too(file, monkeypatch):
    monkeypatch.setattr("norma.system.write_ahead_log._MOST_GROWTH", 1 << 20)
    file.rows("INSERT INTO notes VALUES (zeroblob(2000000))")
    while file.path.stat().st_size < 2_000_000:
        time.sleep(0.001)
    assert file.rows("PRAGMA integrity_check") == [("ok",)]
