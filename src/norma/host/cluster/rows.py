"""A workspace's jobs in PostgreSQL, as one transaction sees and changes them."""

import os
import time
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core.failures import JournalError, SessionBusy, SetupError
from ...journal.database import Transaction
from .. import jobs
from ..jobs import UNFINISHED, Job, Pause, Status, Who, Work
from ..queue import MailboxFull, _crashed

_ADD = """
    INSERT INTO jobs (workspace, place, id, session, origin, status, due, ended, starts, job)
    SELECT ?1, coalesce(max(place), 0) + 1, ?2, ?3, ?4, 'queued', 0, 0, 0, ''
    FROM jobs WHERE workspace = ?1
"""
_PUT = """
    UPDATE jobs SET status = ?3, due = ?4, ended = ?5, starts = ?6, job = ?7, version = version + 1
    WHERE workspace = ?1 AND id = ?2
"""
_UNFINISHED = f"""
    SELECT id, status, due, starts FROM jobs
    WHERE workspace = ? AND session = ? AND status IN {UNFINISHED} ORDER BY place
"""
_STIR = """
    INSERT INTO unsignalled (workspace, session)
    SELECT ?1, session FROM jobs
    WHERE workspace = ?1 AND status = 'queued' AND (?2 IS NULL OR session = ?2)
    GROUP BY session ORDER BY min(place) RETURNING id, session
"""


class Rows:
    def __init__(self, db: Transaction, workspace: str) -> None:
        self._db, self._workspace = db, workspace
        self.changed: dict[str, Job] = {}
        self.stirred: list[tuple[int, str]] = []
        """The rows of `unsignalled` that it has written."""

    def _run(self, query: str, *values: object) -> Any:
        """Each statement takes the workspace first."""
        return self._db.execute(query, (self._workspace, *values))

    def lock(self) -> None:
        """Changes to one workspace's jobs take turns."""
        self._run("SELECT FROM queues WHERE workspace = ? FOR UPDATE")

    def task_queue(self) -> str:
        name = f"norma-{os.urandom(8).hex()}"
        self._run("INSERT INTO queues (workspace, name) VALUES (?, ?) ON CONFLICT DO NOTHING", name)
        return str(self._run("SELECT name FROM queues WHERE workspace = ?").fetchall()[0][0])

    def get(self, id: str) -> Job:
        return self.newer(id, -1)[0] or _missing(id)

    def newer(self, id: str, version: int) -> tuple[Job | None, int]:
        """The job if it has changed since `version`, and its version now."""
        query = "SELECT CASE WHEN version > ?3 THEN job END, version FROM jobs"
        found = self._run(f"{query} WHERE workspace = ?1 AND id = ?2", id, version).fetchall()
        data, version = found[0] if found else _missing(id)
        return data and _decode(data), version

    def having(self, statuses: Collection[Status]) -> list[Job]:
        query = "SELECT job FROM jobs WHERE workspace = ?1 AND (?2 IS NULL OR status = ANY(?2))"
        found = self._run(f"{query} ORDER BY place", list(statuses) or None).fetchall()
        return [_decode(data) for (data,) in found]

    def put(self, job: Job) -> Job:
        data = msgspec.json.encode(job)
        self._run(_PUT, job.id, job.status, job.due, job.ended, job.starts, data)
        self.changed[job.id] = job
        return job

    def add(self, work: Work, room: int) -> Job:
        if work.origin:
            query = "SELECT count(*) FROM jobs WHERE workspace = ? AND origin = ?"
            if self._run(query, work.origin).fetchall()[0][0] >= jobs.MAX_OFFSPRING:
                raise SetupError(f"this work has led to {jobs.MAX_OFFSPRING} jobs, the most it may")
        now, ahead = time.time(), self._mailbox(work.session) if work.session else []
        job = Job(os.urandom(6).hex(), work, now, due=now + work.delay if work.delay else 0)
        self._run(_ADD, job.id, job.session, work.origin)
        self.put(job)
        if len(ahead) >= room:
            why = f"{len(ahead)} jobs are queued for session {work.session!r}"
            if not work.when_full.startswith("drop"):
                raise MailboxFull(f"{why}: wait until some have run")
            self._bury(ahead[0] if work.when_full == "drop_oldest" else job.id, "mailbox_full", why)
        self.stir(job.session)
        if not work.depth:
            self.lift("failure")
        return self.changed[job.id]

    def move(self, id: str, before: str | None) -> None:
        for each in filter(None, [id, before]):
            if (status := self.get(each).status) != "queued":
                raise SetupError(f"job {each} is {status}: only queued jobs have a place")
        query = "SELECT min(place) FROM jobs WHERE workspace = ?1 AND status = 'queued'"
        [(place,)] = self._run(f"{query} AND (?2 IS NULL OR id = ?2)", before).fetchall()
        self._run("UPDATE jobs SET place = place + 1 WHERE workspace = ? AND place >= ?", place)
        self._run("UPDATE jobs SET place = ?3 WHERE workspace = ?1 AND id = ?2", id, place)
        self.stir(self.get(id).session)

    def delete(self, id: str) -> None:
        self._run("DELETE FROM jobs WHERE workspace = ? AND id = ?", id)

    def prune(self, before: float) -> None:
        over = "status IN ('done', 'cancelled') AND ended < ?"
        self._run(f"DELETE FROM jobs WHERE workspace = ? AND {over}", before)

    def pause(self) -> Pause | None:
        [(who, why)] = self._run("SELECT who, why FROM queues WHERE workspace = ?").fetchall()
        return who and Pause(who, why)

    def set_pause(self, who: Who | None, why: str = "") -> None:
        why = why.replace("\0", " ")
        self._run("UPDATE queues SET who = ?2, why = ?3 WHERE workspace = ?1", who, why)
        if who is None:
            self.stir(None)

    def lift(self, by: Who) -> None:
        if (pause := self.pause()) and pause.by == by:
            self.set_pause(None)

    def stir(self, session: str | None) -> None:
        """Have Temporal look at a session, or at all, for a queued job that can now start."""
        self.stirred += self._run(_STIR, session).fetchall()

    def unsignalled(self, seconds: float) -> list[tuple[int, str]]:
        old = "at < now() - ? * interval '1 second'"
        query = f"SELECT id, session FROM unsignalled WHERE workspace = ? AND {old} ORDER BY id"
        return list(self._run(query, seconds).fetchall())

    def signalled(self, ids: list[int]) -> None:
        self._run("DELETE FROM unsignalled WHERE workspace = ? AND id = ANY(?)", ids)

    def next_up(self, session: str) -> tuple[str, float] | None:
        """The session's next job, and the seconds until it is due. None if it waits for a person.

        A delayed job takes its place once it is due. One that has begun keeps its place meanwhile.
        """
        found, now = self._run(_UNFINISHED, session).fetchall(), time.time()
        by_status = {status: id for id, status, _, _ in found}
        if "running" in by_status:
            return by_status["running"], 0
        if not found or "waiting" in by_status or self.pause():
            return None
        placed = (row for row in found if row[2] <= now or row[3])
        id, _, due, _ = next(placed, None) or min(found, key=lambda row: row[2])
        return id, max(0, due - now)

    def take_up(self, session: str) -> Job | None:
        """Temporal runs one activity for a session at a time, so a running job has lost its own."""
        while (head := self.next_up(session)) and not head[1]:
            if (job := self.get(head[0])).status != "running":
                return self.put(replace(job, status="running", starts=job.starts + 1))
            self.put(_crashed(job))
        return None

    def check(self, job: Job) -> None:
        """Raise unless this start of the job is its last. No other begins in this transaction."""
        query = "SELECT 1 FROM jobs WHERE workspace = ? AND id = ? AND starts = ? FOR SHARE"
        if not self._run(query, job.id, job.starts).fetchall():
            raise SessionBusy(f"job {job.id} has passed to another worker")

    def still(self, job: Job) -> Job:
        """A running job as it stands now, if it is still this worker's."""
        self.check(job)
        if (now := self.get(job.id)).status != "running":
            raise SessionBusy(f"job {job.id} was given up for lost")
        return now

    def finish(self, job: Job, error: BaseException | None) -> None:
        job = self.put(jobs.ended(self.still(job), error, time.time()))
        policy = job.status == "failed" and job.work.on_failure
        why = f"job {job.id} failed: {job.error}"
        if policy == "pause" and not self.pause():
            self.set_pause("failure", why)
        for other in self._mailbox(job.session) if policy == "stop" else ():
            self._bury(other, "session_stopped", why)

    def _mailbox(self, session: str) -> list[str]:
        return [row[0] for row in self._run(_UNFINISHED, session).fetchall() if row[1] == "queued"]

    def _bury(self, id: str, reason: str, why: str) -> None:
        self.put(jobs.stopped(self.get(id), "failed", reason, why, time.time()))


def _missing(id: str) -> Any:
    raise SetupError(f"there is no job {id!r} in this workspace: list the jobs")


def _decode(data: bytes) -> Job:
    try:
        return msgspec.json.decode(data, type=Job)
    except msgspec.DecodeError as error:
        raise JournalError(f"a job cannot be read ({error}): upgrade this program") from None
