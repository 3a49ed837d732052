"""How a cluster stands: its queues, how deep and old each is, and their workers."""

import os
import time
from typing import NamedTuple

import msgspec

from ...journal.database import Transaction
from ...journal.postgres import lease
from ...journal.postgres.journal import PostgresJournal
from ...journal.store import Journal
from ..jobs import Pause
from .rows import SharedRows
from .shared_queue import make_tables
from .terms import QueueTerms

_DEPTHS = """
    SELECT status, count(*), min(greatest(since, due)) FILTER (WHERE since > 0 AND due <= ?2)
    FROM jobs WHERE queue = ?1 AND status IN ('queued', 'running', 'waiting', 'failed', 'blocked')
    GROUP BY status
"""
_WORKERS = f"""
    SELECT about, (
        SELECT count(*) FROM jobs
        WHERE queue = w.queue AND status = 'running' AND owner = w.holder || ' ' || w.id
    ) FROM workers w WHERE queue = ? AND holder IN ({lease.LIVING}) ORDER BY id
"""
_ENROL = "INSERT INTO workers VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET about = ?4"


class WorkerStatus(msgspec.Struct, frozen=True):
    """A living worker, as it last described itself."""

    id: str
    machine: str
    pid: int
    release: str
    started: float
    concurrency: int
    state: str = "working"
    """Or "draining", or "without Temporal"."""
    running: int = 0


class QueueStatus(NamedTuple):
    """One workspace's queue."""

    name: str
    jobs: dict[str, int]
    """How many there are, by status. Those that are done or cancelled are not counted."""
    age: float
    """Seconds since the queued job that has been due the longest became so."""
    pause: Pause | None
    terms: QueueTerms | None
    workers: list[WorkerStatus]


def new_worker_id() -> str:
    """What a worker is called in lists and in its log."""
    return os.urandom(4).hex()


def enrol(db: Transaction, queue: str, holder: str, worker: WorkerStatus) -> None:
    """List a worker, or update its entry, and strike off those that are dead."""
    db.execute(_ENROL, (worker.id, queue, holder, msgspec.json.encode(worker)))
    dead = f"SELECT id FROM workers WHERE holder NOT IN ({lease.LIVING}) FOR UPDATE SKIP LOCKED"
    db.execute(f"DELETE FROM workers WHERE id IN ({dead})", ())


def strike_off(db: Transaction, id: str) -> None:
    """Take a worker off the list."""
    db.execute("DELETE FROM workers WHERE id = ?", (id,))


def queue_status(db: Transaction, name: str) -> QueueStatus:
    """Count a queue's jobs, and read its pause, terms and workers."""
    now = time.time()
    jobs = dict.fromkeys(("queued", "running", "waiting", "failed", "blocked"), 0)
    age = 0.0
    for status, count, oldest in db.execute(_DEPTHS, (name, now)).fetchall():
        jobs[status] = count
        if status == "queued" and oldest is not None:
            age = max(0, now - oldest)
    workers = [
        msgspec.structs.replace(msgspec.json.decode(about, type=WorkerStatus), running=running)
        for about, running in db.execute(_WORKERS, (name,)).fetchall()
    ]
    rows = SharedRows(db, name)
    return QueueStatus(name, jobs, age, rows.paused(), rows.terms(), workers)


async def queue_names(journal: Journal) -> list[str]:
    """The workspaces that have a queue in this journal. None has, unless it is a cluster's."""
    if not isinstance(journal, PostgresJournal):
        return []
    query = "SELECT 1 FROM versions WHERE part = 'cluster'"
    if not await journal.look(lambda db: db.execute(query, ()).fetchall()):
        return []
    await make_tables(journal)
    listing = "SELECT queue FROM task_queues ORDER BY queue"
    return [name for (name,) in await journal.look(lambda db: db.execute(listing, ()).fetchall())]


async def cluster_status(journal: PostgresJournal) -> list[QueueStatus]:
    """The status of each queue in a journal."""
    names = await queue_names(journal)
    return await journal.look(lambda db: [queue_status(db, name) for name in names])
