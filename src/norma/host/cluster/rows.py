"""What a cluster adds to a queue's rows: who holds a job, the terms, and what Temporal must hear.

A running job's `owner` is its worker's lease and id. It stays that worker's while the lease lasts.
"""

import os
import time
from collections.abc import Collection, Container

import msgspec

from ...core.failures import JournalError, SessionBusy
from ...journal.postgres import lease
from ..jobs import Job
from ..rows import Rows
from .terms import QueueTerms

SIGNALS = "signals"
"""Stands for the rows of `unsignalled` among the ids of jobs."""

_STIR = """
    INSERT INTO unsignalled (queue, mailbox, tried)
    SELECT ?1, mailbox, '-infinity' FROM jobs
    WHERE queue = ?1 AND status IN ('queued', 'running', 'waiting') AND {}
    GROUP BY mailbox HAVING {} ORDER BY min(place)
"""
_IDLE = "bool_and(status = 'queued') AND NOT EXISTS (SELECT FROM pauses WHERE queue = ?1)"
"""A running job's workflow looks for the next by itself, and a workflow's history is limited."""
_TAKE_UNSIGNALLED = """
    UPDATE unsignalled SET tried = now() WHERE id IN (
        SELECT id FROM unsignalled WHERE queue = ? AND tried < now() - ? * interval '1 second'
        ORDER BY id LIMIT ? FOR UPDATE SKIP LOCKED
    ) RETURNING id, mailbox
"""
_VERSIONS = """
    SELECT id, version FROM jobs WHERE queue = ?1 AND id = ANY(?2)
    UNION ALL SELECT ?3, max(id) FROM unsignalled WHERE queue = ?1
"""
_LEAST_WAIT = 0.5

Signals = list[tuple[int, str]]
"""Rows of `unsignalled`: an id and a mailbox."""


class SharedRows(Rows):
    """A queue's rows in PostgreSQL, where any worker may take any job."""

    def lock(self) -> None:
        """Keep other changes to this queue waiting until the transaction ends."""
        self._db.execute("SET LOCAL norma.cluster = '2'", ())  # See `refuse_old_workers`.
        self._run("SELECT FROM task_queues WHERE queue = ? FOR UPDATE")

    def task_queue(self) -> str:
        """The name of this queue's task queue in Temporal, which is made up on first use."""
        name = f"norma-{os.urandom(8).hex()}"
        self._run("INSERT INTO task_queues VALUES (?, ?) ON CONFLICT DO NOTHING", name)
        return str(self._column("SELECT name FROM task_queues WHERE queue = ?")[0])

    def terms(self) -> QueueTerms | None:
        """The queue's terms, or None if no worker has set them."""
        [stored] = self._column("SELECT terms FROM task_queues WHERE queue = ?")
        try:
            return None if stored is None else msgspec.json.decode(stored, type=QueueTerms)
        except msgspec.DecodeError as error:
            why = f"the queue's terms cannot be read ({error}): upgrade this program"
            raise JournalError(why) from None

    def join(self, own: QueueTerms, *, replace: bool) -> QueueTerms:
        """Add a worker's terms to the queue's, or put them in their place, and give the outcome."""
        usual = None if replace else self.terms()
        terms = own if usual is None else usual.joined_by(own)
        self._run("UPDATE task_queues SET terms = ?2 WHERE queue = ?1", msgspec.json.encode(terms))
        return terms

    def versions(self, ids: Collection[str]) -> dict[str, object]:
        """For each job, and for `SIGNALS`, a value that differs after each change."""
        return dict(self._run(_VERSIONS, list(ids), SIGNALS).fetchall())

    def stir(self) -> bool:
        """Note the mailboxes in which the changes so far may let a job start. True if any."""
        if self.unpaused:
            return bool(self._run(_STIR.format("true", _IDLE)).rowcount)
        names = list({job.mailbox for job in self.changed.values() if job.status != "running"})
        query = _STIR.format("mailbox = ANY(?2)", _IDLE)
        return bool(names and self._run(query, names).rowcount)

    def stir_all(self) -> None:
        """Note every mailbox that has work, in case its workflow was lost or terminated."""
        self._run(_STIR.format("true", "bool_and(status != 'waiting')"))

    def take_unsignalled(self, seconds: float, most: int) -> Signals:
        """Take up to `most` of the signals that nobody has tried for some `seconds`."""
        return sorted(self._run(_TAKE_UNSIGNALLED, seconds, most).fetchall())

    def signalled(self, ids: list[int]) -> None:
        """Strike off the signals that Temporal has received."""
        self._run("DELETE FROM unsignalled WHERE queue = ? AND id = ANY(?)", ids)

    def take_up(self, mailbox: str, owner: str) -> Job | None:
        """Start the mailbox's next job for a worker that is running none of it, if one is ready.

        A job that is running is given up only if its worker is dead, whatever Temporal thinks.
        """
        query = "SELECT id, owner FROM jobs WHERE queue = ? AND mailbox = ? AND status = 'running'"
        for id, other in self._run(query, mailbox).fetchall():
            if other == owner or not self._lease_left(other):
                self.recover(self.get(id))
        ready = self._ready("mailbox", mailbox, 1)
        if not ready:
            return None
        self._run("UPDATE jobs SET owner = ?2 WHERE queue = ?1 AND id = ?3", owner, ready[0].id)
        return self.start(ready[0])

    def recover_own(self, owner: str, at_work: Container[str]) -> None:
        """Give up the worker's jobs outside the mailboxes `at_work`: an outage lost their ends."""
        query = "SELECT id, mailbox FROM jobs WHERE queue = ? AND status = 'running' AND owner = ?"
        for id, mailbox in self._run(query, owner).fetchall():
            if mailbox not in at_work:
                self.recover(self.get(id))

    def orphans(self) -> set[str]:
        """The ids of the running jobs whose worker is dead."""
        query = "SELECT id, owner FROM jobs WHERE queue = ? AND status = 'running' AND owner != ''"
        running = self._run(query).fetchall()
        dead = {owner for owner in {owner for _, owner in running} if not self._lease_left(owner)}
        return {id for id, owner in running if owner in dead}

    def _lease_left(self, owner: str) -> float:
        """A worker of release 0.1.0 is no owner. Only Temporal can tell that it is gone."""
        return lease.seconds_left(self._db, owner.partition(" ")[0])

    def seconds_to_next(self, mailbox: str) -> float | None:
        """How soon to look at the mailbox again. None if it is empty, or its first job waits."""
        now = time.time()
        query = """
            SELECT status, due, owner FROM jobs WHERE queue = ? AND mailbox = ? AND status = ANY(?)
        """
        found = self._run(query, mailbox, ["queued", "running", "waiting"]).fetchall()
        for status, _, owner in found:
            if status == "running":
                return max(self._lease_left(owner), _LEAST_WAIT)
        if found and self._ready("mailbox", mailbox, 1):
            return 0
        if {status for status, _, _ in found} != {"queued"} or self.paused():
            return None
        return float(min((due - now for _, due, _ in found if due > now), default=0))

    def check(self, job: Job) -> None:
        """Raise unless this start of the job still runs. It then does until the commit."""
        query = "SELECT 1 FROM jobs WHERE queue = ? AND id = ? AND starts = ? AND status = ?"
        if not self._column(f"{query} FOR SHARE", job.id, job.starts, "running"):
            raise SessionBusy(f"job {job.id} has been taken from this worker")

    def still(self, job: Job) -> Job:
        """A running job as it stands now, if it is still this worker's."""
        self.check(job)
        return self.get(job.id)
