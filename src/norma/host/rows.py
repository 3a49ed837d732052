"""A queue's rules, on its rows as one transaction has them, in SQLite or in PostgreSQL."""

import math
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ..core.failures import JournalError, SetupError
from ..core.limits import Limits
from ..core.text import clean, one_line
from ..journal.database import Transaction
from ..journal.statements import marks
from . import jobs
from .jobs import Job, JobStatus, MailboxFull, Pause, Wait, Who, Work

MIGRATIONS = Path(__file__).with_name("migrations")
MAX_QUEUED = 100_000
KEPT_SECONDS = 30 * 24 * 3600

_READY = """
    SELECT job FROM jobs AS this WHERE queue = ? AND status = 'queued' AND {} = ? AND due <= ?
    AND NOT EXISTS (
        SELECT 1 FROM jobs
        WHERE queue = this.queue AND mailbox = this.mailbox AND status IN ('running', 'waiting')
    ) AND NOT EXISTS (
        SELECT 1 FROM jobs
        WHERE queue = this.queue AND mailbox = this.mailbox AND status = 'queued'
        AND place < this.place AND (due <= ? OR starts > 0)
    ) ORDER BY place LIMIT ?
"""
"""A delayed job takes its place once it is due. One that has begun keeps its place meanwhile."""
_ADD = """
    INSERT INTO jobs (id, queue, place, owner, mailbox, origin, status, due, ended, starts, job,
        waits_in, wait, since, version) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)
"""
_PUT = """
    UPDATE jobs SET status = ?, due = ?, ended = ?, starts = ?, job = ?, waits_in = ?, wait = ?,
        since = CASE WHEN status = ? THEN since ELSE ? END, version = version + 1
    WHERE id = ?
"""
_WAITS = "SELECT wait, CASE WHEN wait IS NULL THEN job END FROM jobs WHERE status = 'waiting'"
_PAUSE = """
    INSERT INTO pauses VALUES (?, ?, ?)
    ON CONFLICT (queue) DO UPDATE SET who = excluded.who, why = excluded.why
"""

_decoder = msgspec.json.Decoder(Job)
_waits = msgspec.json.Decoder(Wait)


class Rows:
    """One queue's rows inside a transaction. Changes to one queue must take turns.

    `changed` collects the jobs that were written, for the caller to announce after the commit.

    Args:
        db: The transaction.
        queue: Which queue, where one database has several.
        owner: The host that the added jobs belong to.
    """

    def __init__(self, db: Transaction, queue: str = "", owner: str = "") -> None:
        self._db = db
        self._queue = queue
        self._owner = owner
        self.changed: dict[str, Job] = {}
        self.unpaused = False

    def get(self, id: str) -> Job:
        """The job with this id. Raises `SetupError` if there is none."""
        query = "SELECT job FROM jobs WHERE queue = ? AND id = ?"
        found = self._jobs(query, id) if _is_id(id) else []
        if not found:
            raise SetupError(f"there is no job {one_line(repr(id), 80)} here: list the jobs")
        return found[0]

    def find(self, start: str) -> Job:
        """The job whose id starts so. The `||` keeps SQLite to the index of ids."""
        query = "SELECT id FROM jobs WHERE queue || '' = ? AND id >= ? AND id < ? LIMIT 2"
        ids = self._column(query, start, f"{start}~") if _is_id(start) else []
        if len(ids) > 1:
            raise SetupError(f"several jobs have an id that starts with {start!r}: give more of it")
        return self.get(ids[0] if ids else start)

    def having(
        self, statuses: Collection[JobStatus], most: int | None = None, *, last: bool = False
    ) -> list[Job]:
        """The jobs with these statuses, in the queue's order: all, or the first or `last` few."""
        ids = f"SELECT id FROM jobs WHERE queue = ?{_among(statuses)}"
        if most is not None:
            direction = "DESC" if last else "ASC"
            ids += f" ORDER BY place {direction} LIMIT {most:d}"
        return self._jobs(f"SELECT job FROM jobs WHERE id IN ({ids}) ORDER BY place", *statuses)

    def count(self, statuses: Collection[JobStatus]) -> int:
        """How many jobs have one of these statuses. With no status, all are counted."""
        query = f"SELECT count(*) FROM jobs WHERE queue = ?{_among(statuses)}"
        return int(self._column(query, *statuses)[0])

    def put(self, job: Job) -> Job:
        """Store a job over its earlier form, and note that it has changed."""
        self._db.execute(_PUT, (*_columns(job), job.status, time.time(), job.id))
        self.changed[job.id] = job
        return job

    def add(self, work: Work, room: int) -> Job:
        """Queue the work as a new job. `room` is how many may be queued for one session.

        Raises:
            MailboxFull: The queue is full, or the mailbox is and the work does not say to drop a
                job.
            SetupError: The run or job that it comes from has led to too many jobs.
        """
        now = time.time()
        place = self._next_place()
        job = Job(os.urandom(6).hex(), work, now, due=now + work.delay if work.delay else 0)
        if work.origin and self._offspring(work.origin) >= jobs.MAX_OFFSPRING:
            raise SetupError(f"this work has led to {jobs.MAX_OFFSPRING} jobs: that is the most")
        ahead = self._queued(job.mailbox) if work.session else []
        is_full = len(ahead) >= room
        why = f"{len(ahead)} jobs are queued for session {work.session!r}"
        if is_full and work.when_full in ("refuse", "wait"):
            raise MailboxFull(f"{why}: wait until some have run")
        names = (job.id, self._queue, place, self._owner, job.mailbox, work.origin)
        self._db.execute(_ADD, (*names, *_columns(job), now))
        self.changed[job.id] = job
        if is_full:
            dropped = ahead[0] if work.when_full == "drop_oldest" else job.id
            self._bury(dropped, MailboxFull.reason, why)
        return self.changed[job.id]

    def _next_place(self) -> int:
        """No two jobs share a place, so only those of a long span need counting."""
        [last] = self._column("SELECT max(place) FROM jobs WHERE queue = ?")
        place: int = (last or 0) + 1
        query = "SELECT 1 FROM jobs WHERE queue = ? AND place <= ? LIMIT 1"
        if self._column(query, place - MAX_QUEUED) and self.count(["queued"]) >= MAX_QUEUED:
            raise MailboxFull(f"{MAX_QUEUED:,} jobs are queued: wait until some have run")
        return place

    def _offspring(self, origin: str) -> int:
        query = "SELECT count(*) FROM jobs WHERE origin = ? AND origin != ''"
        return int(self._db.execute(query, (origin,)).fetchall()[0][0])

    def start(self, job: Job) -> Job:
        """Mark a job as running, and count the start."""
        return self.put(replace(job, status="running", starts=job.starts + 1))

    def finish(self, job: Job, error: BaseException | None) -> None:
        """Store how a job's worker ended, and carry out its `on_failure` if it has failed."""
        self._conclude(jobs.ended(job, error, time.time()))

    def recover(self, job: Job) -> None:
        """Deal with a running job whose worker is gone: usually it is queued again."""
        self._conclude(jobs.crashed(job, time.time()))

    def _conclude(self, job: Job) -> None:
        self.put(job)
        if job.status != "failed":
            return
        why = _failure_of(job.id) + job.error
        if job.work.on_failure == "pause":
            self.pause("failure", why)
        elif job.work.on_failure == "stop":
            for other in self._queued(job.mailbox):
                self._bury(other, "session_stopped", why)

    def retry(self, id: str, limits: Limits | None = None) -> Job:
        """Queue a job that stopped short again, and lift the pause if its failure made that."""
        job = self.put(jobs.retried(self.get(id), limits))
        self._lift_pause_of(id)
        return job

    def waits(self) -> list[Wait]:
        """What each waiting job waits for, in no order."""
        return self._waits("queue = ?")

    def waits_in(self, sessions: Sequence[str]) -> list[Wait]:
        """The waits in these sessions. The `||` keeps SQLite to the index of sessions."""
        return self._waits(f"queue || '' = ? AND waits_in IN ({marks(sessions)})", *sessions)

    def waits_due(self, most: int) -> list[Wait]:
        """Up to `most` of the waits whose time has come."""
        return self._waits(
            "queue = ? AND due > 0 AND due <= ? AND wait IS NOT NULL ORDER BY due LIMIT ?",
            time.time(),
            most,
        )

    def next_due(self) -> float:
        """When the next waiting job is due, in seconds since the epoch, or else infinity."""
        query = """
            SELECT due FROM jobs WHERE status = 'waiting' AND queue = ? AND due > 0
            AND wait IS NOT NULL ORDER BY due LIMIT 1
        """
        return float(next(iter(self._column(query)), math.inf))

    def _waits(self, where: str, *values: object) -> list[Wait]:
        """Release 0.1.0 stored no `wait`, and its jobs wait only for approval."""
        found = self._run(f"{_WAITS} AND {where}", *values).fetchall()
        return [
            _waits.decode(wait) if wait else replace(_decoded(job).wait, until=0)
            for wait, job in found
        ]

    def wake(self, waits: Sequence[Wait]) -> None:
        """Queue waiting jobs again, except those of which something else has become."""
        query = "SELECT job FROM jobs WHERE id = ? AND status = 'waiting' AND starts = ?"
        for wait in waits:
            for (stored,) in self._db.execute(query, (wait.job, wait.starts)).fetchall():
                self.put(jobs.retried(_decoded(stored)))

    def move(self, id: str, before: str | None) -> None:
        """Put a job before another, or first. Raises `SetupError` unless both are queued."""
        for job in map(self.get, filter(None, [id, before])):
            if job.status != "queued":
                raise SetupError(f"job {job.id} is {job.status}: only queued jobs have a place")
        which = "id" if before else "status"
        query = f"SELECT min(place) FROM jobs WHERE queue = ? AND {which} = ?"
        [place] = self._column(query, before or "queued")
        self._run("UPDATE jobs SET place = place + 1 WHERE queue = ? AND place >= ?", place)
        self._db.execute("UPDATE jobs SET place = ? WHERE id = ?", (place, id))
        self.put(self.get(id))

    def delete(self, id: str) -> None:
        """Remove a job that has ended. Raises `SetupError` if it is unfinished."""
        if self.get(id).status in jobs.UNFINISHED:
            raise SetupError(f"job {id} was retried meanwhile: delete it again if you mean to")
        self._run("DELETE FROM jobs WHERE queue = ? AND id = ?", id)
        self._lift_pause_of(id)

    def prune(self) -> None:
        """Remove the jobs that were done or cancelled over `KEPT_SECONDS` ago."""
        over = "status IN ('done', 'cancelled') AND ended < ?"
        self._run(f"DELETE FROM jobs WHERE queue = ? AND {over}", time.time() - KEPT_SECONDS)

    def paused(self) -> Pause | None:
        """The pause that is in force, if any."""
        found = self._run("SELECT who, why FROM pauses WHERE queue = ?").fetchall()
        return Pause(*found[0]) if found else None

    def pause(self, by: Who, why: str) -> None:
        """Keep jobs from starting. Only a person's pause replaces one that is in force."""
        if by == "person" or not self.paused():
            self._run(_PAUSE, by, clean(one_line(why, 1100)).replace("\0", " "))

    def unpause(self, by: Who) -> None:
        """Lift the pause. Raises `SetupError` if `by` is no person, and another made it."""
        pause = self.paused()
        if pause and by not in ("person", pause.by):
            raise SetupError(f"a {pause.by} paused the queue, so only a person can unpause it")
        self._run("DELETE FROM pauses WHERE queue = ?")
        self.unpaused = pause is not None

    def _lift_pause_of(self, id: str) -> None:
        pause = self.paused()
        if pause and pause.by == "failure" and pause.why.startswith(_failure_of(id)):
            self.unpause("failure")

    def _ready(self, column: str, value: str, most: int) -> list[Job]:
        """The jobs that may start now, among those of an owner or of a mailbox."""
        now = time.time()
        if self.paused():
            return []
        return self._jobs(_READY.format(column), value, now, now, most)

    def _queued(self, mailbox: str) -> list[str]:
        query = "SELECT id FROM jobs WHERE queue = ? AND mailbox = ? AND status = 'queued'"
        return self._column(f"{query} ORDER BY place", mailbox)

    def _bury(self, id: str, reason: str, why: str) -> None:
        self.put(jobs.stopped(self.get(id), "failed", reason, why, time.time()))

    def _run(self, query: str, *values: object) -> Any:
        """The statement takes the queue first."""
        return self._db.execute(query, (self._queue, *values))

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._run(query, *values).fetchall()]

    def _jobs(self, query: str, *values: object) -> list[Job]:
        return [_decoded(stored) for stored in self._column(query, *values)]


def _decoded(stored: bytes) -> Job:
    try:
        return _decoder.decode(stored)
    except msgspec.DecodeError as error:
        raise JournalError(f"a job cannot be read ({error}): upgrade this program") from None


def _failure_of(id: str) -> str:
    return f"job {id} failed: "


def _is_id(text: str) -> bool:
    return text.isascii() and text.isalnum()


def _among(statuses: Collection[JobStatus]) -> str:
    if not statuses:
        return ""
    return f" AND status IN ({marks(statuses)})"


def _columns(job: Job) -> tuple[object, ...]:
    stored = msgspec.json.encode(job)
    wait = msgspec.json.encode(job.wait) if job.status == "waiting" else None
    return job.status, job.due, job.ended, job.starts, stored, job.waits_in, wait
