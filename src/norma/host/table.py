"""A project's jobs in one SQLite file, which all of its hosts share."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ..core.failures import JournalError, SetupError
from ..system import sqlite
from .jobs import Job, Pause, Status

_READY = """
    SELECT job FROM jobs AS this WHERE status = 'queued' AND owner = ? AND due <= ?
    AND NOT EXISTS (
        SELECT 1 FROM jobs WHERE session = this.session AND status IN ('running', 'waiting')
    ) AND NOT EXISTS (
        SELECT 1 FROM jobs INDEXED BY jobs_by_session
        WHERE session = this.session AND status = 'queued' AND place < this.place
        AND (due <= ? OR starts > 0)
    ) ORDER BY place LIMIT ?
"""
"""A delayed job takes its place once it is due. One that has begun keeps its place meanwhile."""
_ADD = """
    INSERT INTO jobs VALUES
    (?, (SELECT coalesce(max(place), 0) + 1 FROM jobs), ?, ?, ?, ?, ?, ?, ?, ?)
"""
_PUT = """
    UPDATE jobs SET owner = coalesce(?, owner), status = ?, due = ?, ended = ?, starts = ?, job = ?
    WHERE id = ?
"""

_decode = msgspec.json.Decoder(Job).decode


class Table:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explained():
            self._db = sqlite.connect(path)
            try:
                sqlite.migrate(self._db, Path(__file__).with_name("migrations"))
                self._db.execute("PRAGMA synchronous = NORMAL")
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One transaction. Nothing may be awaited inside it."""
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def get(self, id: str) -> Job:
        if not (found := self._jobs("SELECT job FROM jobs WHERE id = ?", id)):
            raise SetupError(f"there is no job {id!r} in this project: list the jobs")
        return found[0]

    def having(self, statuses: Collection[Status]) -> list[Job]:
        where = f"WHERE status IN ({', '.join('?' * len(statuses))})" if statuses else ""
        return self._jobs(f"SELECT job FROM jobs {where} ORDER BY place", *statuses)

    def ready(self, owner: str, now: float, most: int) -> list[Job]:
        return self._jobs(_READY, owner, now, now, most)

    def mailbox(self, session: str) -> list[str]:
        """The ids of a session's queued jobs, oldest first."""
        query = "SELECT id FROM jobs WHERE session = ? AND status = 'queued' ORDER BY place"
        return [id for (id,) in self._rows(query, session)]

    def offspring(self, origin: str) -> int:
        query = "SELECT count(*) FROM jobs WHERE origin = ? AND origin != ''"
        return int(self._rows(query, origin)[0][0])

    def owners(self) -> list[str]:
        query = "SELECT DISTINCT owner FROM jobs WHERE status IN ('queued', 'running')"
        return [owner for (owner,) in self._rows(query)]

    def owned(self, owner: str, status: Status) -> list[str]:
        query = "SELECT id FROM jobs WHERE status = ? AND owner = ?"
        return [id for (id,) in self._rows(query, status, owner)]

    def add(self, job: Job, owner: str) -> None:
        self._rows(_ADD, job.id, owner, job.session, job.work.origin, *_columns(job))

    def put(self, job: Job, owner: str | None = None) -> None:
        self._rows(_PUT, owner, *_columns(job), job.id)

    def move(self, id: str, before: str) -> None:
        [(place,)] = self._rows("SELECT place FROM jobs WHERE id = ?", before)
        self._rows("UPDATE jobs SET place = place - 1 WHERE place < ?", place)
        self._rows("UPDATE jobs SET place = ? WHERE id = ?", place - 1, id)

    def delete(self, id: str) -> None:
        self._rows("DELETE FROM jobs WHERE id = ?", id)

    def prune(self, before: float) -> None:
        self._rows("DELETE FROM jobs WHERE status IN ('done', 'cancelled') AND ended < ?", before)

    def pause(self) -> Pause | None:
        return next((Pause(*row) for row in self._rows("SELECT who, why FROM pause")), None)

    def set_pause(self, pause: Pause | None) -> None:
        if pause is None:
            self._rows("DELETE FROM pause")
        else:
            self._rows("REPLACE INTO pause VALUES (1, ?, ?)", pause.by, pause.why)

    def version(self) -> int:
        """It changes whenever another host has written."""
        return int(self._rows("PRAGMA data_version")[0][0])

    def _jobs(self, query: str, *values: object) -> list[Job]:
        with self._explained():
            return [_decode(job) for (job,) in self._db.execute(query, values).fetchall()]

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise JournalError(f"cannot use the job queue {self._path}: {error}") from error


def _columns(job: Job) -> tuple[object, ...]:
    return job.status, job.due, job.ended, job.starts, msgspec.json.encode(job)
