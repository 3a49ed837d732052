"""Scrubbing a SQLite file of the copies of rows that `secure_delete` leaves."""

import random
import re
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from norma import JournalError
from norma.system import sqlite
from norma.system.sqlite_file import SqliteFile
from norma.system.write_ahead_log import WriteAheadLog


@pytest.mark.parametrize("page_size", [8192, 65_536])
async def test_no_copy_of_a_deleted_row_is_left_and_the_rest_are_whole(tmp_path, page_size):
    (tmp_path / "1_notes.sql").write_text("CREATE TABLE notes (name TEXT PRIMARY KEY, body TEXT)")
    path, pragmas = tmp_path / "notes.db", ["secure_delete = ON"]
    file = SqliteFile(path, tmp_path, JournalError, pragmas=pragmas, page_size=page_size)
    chance = random.Random(4)
    notes = []

    def copies():
        """Read by another process, since closing the file here would drop SQLite's locks."""
        data = subprocess.run(["cat", path, f"{path}-wal"], capture_output=True).stdout
        return len(re.findall(b"-gone", data))

    file.rows("PRAGMA synchronous = OFF")
    while not copies():  # Few of the rows that SQLite moves leave a copy behind.
        assert len(notes) < 100_000
        names = [f"{chance.random():.8f}-{chance.choice(['gone', 'kept'])}" for _ in range(1000)]
        added = [(name, name * chance.choice([1, 1, 5, 40, 200])) for name in names]
        notes += added
        with file.transaction():
            for note in added:
                file.rows("INSERT INTO notes VALUES (?, ?)", *note)
        file.rows("DELETE FROM notes WHERE name LIKE '%gone'")
        while file.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            time.sleep(0.001)  # Its own checkpoint is under way.
    await file.scrub()
    file.rows("UPDATE notes SET body = upper(body)")  # From cached pages, they would come back.
    assert copies() == 0
    assert file.rows("PRAGMA integrity_check") == [("ok",)]
    kept = [(name, body.upper()) for name, body in sorted(notes) if name.endswith("kept")]
    assert file.rows("SELECT * FROM notes ORDER BY name") == kept
    file.close()


def test_a_file_that_took_the_databases_name_is_never_written(tmp_path):
    path, other = tmp_path / "notes.db", tmp_path / "restored.db"
    with closing(sqlite.connect(path)) as db, closing(WriteAheadLog(path, db)) as log:
        path.rename(tmp_path / "moved.db")
        with closing(sqlite3.connect(other)) as restored:
            restored.execute("CREATE TABLE notes (body)")
        untidy = bytearray(other.read_bytes())
        untidy[-100:] = b"x" * 100
        path.write_bytes(untidy)
        with pytest.raises(OSError, match="notes.db was replaced"):
            log.scrub(1)
    assert path.read_bytes() == untidy
