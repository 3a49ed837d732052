"""The timeline of each cycle, in `.norma/norma.db`. What its agents said is in the journal.

Each step is a session there, named `<run>-<NNN>-<role>`, and has its input, output and logs in
`.norma/runs/<run>/steps/<NNN>-<role>/`. After work, Norma removes the runs that are neither among
the last `keep_last` nor younger than `keep_days`. Their sessions stay.
"""

import secrets
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from ..core.failures import Failure, SetupError
from ..core.text import clean
from ..system.sqlite_file import SqliteFile
from .backlog import Task

_MIGRATIONS = Path(__file__).with_name("migrations")


class CycleRecord(Struct):
    """A cycle's row. `base` is the branch to land on, and `start` the commit of it that it has."""

    run_id: str
    task_id: str
    goal: str
    base: str
    start: str
    created_at: str
    status: str
    phase: str
    iteration: int
    verdict: str | None
    message: str
    cost_micros: int | None
    ended_at: str | None
    unconfirmed_micros: int
    """The part of the cost that is only a worst case."""


class StepRecord(Struct):
    """The row of one role's turn in a cycle."""

    run_id: str
    step_index: int
    role: str
    iteration: int
    started_at: str
    status: str
    summary: str
    ended_at: str | None


class EventRecord(Struct):
    """Something that happened in a cycle besides its steps, such as a check or a denied call."""

    ts: str
    type: str
    message: str


def now() -> str:
    """The time in UTC as ISO 8601 text, to the millisecond."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Records:
    """The cycles, steps and events of the project whose `.norma` folder is `state`. It blocks."""

    def __init__(self, state: Path) -> None:
        self.folder = state / "runs"
        path = state / "norma.db"
        self._db = SqliteFile(path, _MIGRATIONS, lambda why: Failure(f"cannot use {path}: {why}"))
        self._db.open()

    def close(self) -> None:
        """Close the connection to the database."""
        self._db.close()

    def begin(self, task: Task, base: str, start: str) -> CycleRecord:
        """Record a new running cycle of a task, from the commit `start` of the branch `base`."""
        id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        columns = "run_id, task_id, goal, base, start, created_at"
        values = id, task.id, task.title, base, start, now()
        self._db.rows(f"INSERT INTO runs ({columns}) VALUES (?, ?, ?, ?, ?, ?)", *values)
        return self.get(id)

    def change(self, run: CycleRecord, **changes: str | int | None) -> None:
        """Set fields of a cycle, both in the database and on `run` itself."""
        values = [clean(each) if isinstance(each, str) else each for each in changes.values()]
        settings = ", ".join(f"{name} = ?" for name in changes)
        self._db.rows(f"UPDATE runs SET {settings} WHERE run_id = ?", *values, run.run_id)
        for name, value in changes.items():
            setattr(run, name, value)

    def end(self, run: CycleRecord, status: str, message: str) -> None:
        """Record how a cycle ended. Any of its steps that is still running is marked as failed."""
        unended = "UPDATE steps SET status = 'fail' WHERE run_id = ? AND status = 'running'"
        with self._db.transaction():
            self._db.rows(unended, run.run_id)
            self.change(run, status=status, message=message, ended_at=now())

    def note(self, run: CycleRecord, type: str, message: str) -> None:
        """Add an event to a cycle's timeline."""
        insert = "INSERT INTO events (run_id, ts, type, message) VALUES (?, ?, ?, ?)"
        self._db.rows(insert, run.run_id, now(), type, clean(message))

    def begin_step(self, run: CycleRecord, index: int, role: str) -> None:
        """Record that a role's step has started.

        The row comes before the step's folder, so no folder is ever without one.
        """
        insert = "INSERT INTO steps (run_id, step_index, role, iteration, started_at) VALUES"
        self._db.rows(f"{insert} (?, ?, ?, ?, ?)", run.run_id, index, role, run.iteration, now())

    def end_step(self, run: CycleRecord, index: int, status: str, summary: str) -> None:
        """Record the status and summary with which a step ended."""
        self._db.rows(
            "UPDATE steps SET status = ?, summary = ?, ended_at = ? "
            "WHERE run_id = ? AND step_index = ?",
            status,
            clean(summary),
            now(),
            run.run_id,
            index,
        )

    def runs(self, **equal: str) -> list[CycleRecord]:
        """The cycles whose fields have these values, newest first."""
        where = " AND ".join(["1", *(f"{name} = ?" for name in equal)])
        query = f"SELECT * FROM runs WHERE {where} ORDER BY rowid DESC"
        return [CycleRecord(*row) for row in self._db.rows(query, *equal.values())]

    def get(self, id: str) -> CycleRecord:
        """By its id, or the latest of the task with that id."""
        if not (found := self.runs(run_id=clean(id)) or self.runs(task_id=clean(id))):
            raise SetupError(f"there is no run {id}: see `norma runs list`")
        return found[0]

    def steps(self, run: CycleRecord) -> list[StepRecord]:
        """A cycle's steps, in order."""
        query = "SELECT * FROM steps WHERE run_id = ? ORDER BY step_index"
        return [StepRecord(*row) for row in self._db.rows(query, run.run_id)]

    def events(self, run: CycleRecord) -> list[EventRecord]:
        """A cycle's events, oldest first."""
        query = "SELECT ts, type, message FROM events WHERE run_id = ? ORDER BY seq"
        return [EventRecord(*row) for row in self._db.rows(query, run.run_id)]

    def delete(self, run: CycleRecord) -> None:
        """Remove a cycle from the database. Its folder is left to the caller."""
        self._db.rows("DELETE FROM runs WHERE run_id = ?", run.run_id)
