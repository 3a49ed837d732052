"""The backlog of a repository that has no Beads.

It holds 200,000 tasks, closed ones included. A file to import may be 128 MiB, and a line 1 MiB.
"""

import json
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from ...core.failures import SetupError
from ...core.messages import Json
from ...core.text import clean_json
from ...system.sqlite_file import SqliteFile
from .base import Backlog, BacklogError, Fields
from .task import Task, check_id

MAX_TASKS = 200_000
MAX_IMPORT = 128 << 20
MAX_LINE = 1 << 20

_MIGRATIONS = Path(__file__).with_name("migrations")
_FULL = f"a backlog holds up to {MAX_TASKS:,} tasks: start a new one, without those that are closed"
_LINE = re.compile(r"\S[^\r\n]*")
_decoder = msgspec.json.Decoder(Task)


class BuiltinBacklog(Backlog):
    """A backlog in an SQLite file, which keeps each task as JSON in Beads' shape."""

    def __init__(self, path: Path) -> None:
        self._db = SqliteFile(
            path, _MIGRATIONS, lambda why: BacklogError(f"cannot use {path}: {why}")
        )
        self._db.open()

    def release(self) -> None:
        """Close the connection to the file."""
        self._db.close()

    def all(self) -> dict[str, Task]:
        """Read all of the tasks in one query."""
        [(bodies,)] = self._db.rows("SELECT CAST(group_concat(body, x'0a') AS BLOB) FROM tasks")
        return {task.id: task for task in _decoder.decode_lines(bodies or b"")}

    def find(self, id: str) -> Task | None:
        """Read the task's row."""
        rows = self._db.rows("SELECT body FROM tasks WHERE id = ?", check_id(id))
        return _decoder.decode(rows[0][0]) if rows else None

    def export(self) -> bytes:
        """Each task's JSON as it is stored, with any fields that Norma does not read."""
        return b"".join(body + b"\n" for (body,) in self._db.rows("SELECT body FROM tasks"))

    def load(self, data: bytes, name: str) -> int:
        """Add or replace the tasks of a JSONL file: all of them, or none if a line is wrong."""
        if len(data) > MAX_IMPORT:
            raise SetupError(f"{name} is over {MAX_IMPORT >> 20} MiB: split it")
        bodies = _read_lines(data, name)
        with self._db.transaction():
            for id, body in bodies.items():
                self._store(id, body)
            self._check_size()
        return len(bodies)

    def _create(
        self, fields: Fields, parent: str | None, labels: Sequence[str], after: Sequence[str]
    ) -> str:
        with self._db.transaction():
            while self.find(id := f"norma-{secrets.token_hex(3)}"):
                pass
            now = _now()
            body: Json = {"id": id, "status": "open", "priority": 2, "issue_type": "task", **fields}
            body["dependencies"] = [_edge(id, parent, "parent-child")] if parent else []
            body["dependencies"] += [_edge(id, blocker, "blocks") for blocker in after]
            self._save(body | {"labels": list(labels), "created_at": now, "updated_at": now})
            self._check_size()
        return id

    def _update(
        self, id: str, fields: Fields, add: Collection[str], remove: Collection[str]
    ) -> None:
        with self._changing(id) as body:
            if "status" in fields:
                body.update(closed_at=None, close_reason=None)
            kept = [label for label in body.get("labels", []) if label not in remove]
            body.update(fields, labels=sorted({*kept, *add}))

    def _close(self, id: str, reason: str) -> None:
        with self._changing(id) as body:
            body.update(status="closed", close_reason=reason, closed_at=_now())

    def link(self, id: str, other: str, type: str) -> None:
        """Store the link in the task, in place of any that it has to the other."""
        with self._changing(id) as body:
            body["dependencies"] = [*_without(body, other), _edge(id, other, type)]

    def _unlink(self, id: str, other: str) -> None:
        with self._changing(id) as body:
            body["dependencies"] = _without(body, other)

    def _delete(self, id: str) -> None:
        for task in self.all().values():
            if any(link.depends_on_id == id for link in task.dependencies):
                self._unlink(task.id, id)
        self._db.rows("DELETE FROM tasks WHERE id = ?", id)

    @contextmanager
    def _changing(self, id: str) -> Iterator[Json]:
        with self._db.transaction():
            self.get(id)
            body = json.loads(self._db.rows("SELECT body FROM tasks WHERE id = ?", id)[0][0])
            yield body
            self._save(body | {"updated_at": _now()})

    def _save(self, body: Json) -> None:
        self._store(body["id"], msgspec.json.encode(clean_json(_present(body))))

    def _store(self, id: str, body: bytes) -> None:
        self._db.rows("INSERT OR REPLACE INTO tasks VALUES (?, ?)", id, body)

    def _check_size(self) -> None:
        if self._db.rows("SELECT count(*) FROM tasks")[0][0] > MAX_TASKS:
            raise SetupError(_FULL)


def _read_lines(data: bytes, name: str) -> dict[str, bytes]:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise SetupError(f"cannot read {name}: save it as UTF-8 text") from None
    bodies: dict[str, bytes] = {}
    for line in _LINE.finditer(text):
        try:
            if len(line[0]) > MAX_LINE:
                raise ValueError(f"the line is over {MAX_LINE >> 20} MiB")
            body = _present(msgspec.json.decode(line[0].strip(), type=dict[str, Any]))
            if body.get("_type", "issue") == "issue":
                id = check_id(msgspec.convert(body, Task).id)
                _tidy(body)
                if bodies.setdefault(id, encoded := msgspec.json.encode(body)) != encoded:
                    raise ValueError(f"{id} is there twice")
        except (ValueError, OverflowError, RecursionError) as error:
            number = text.count("\n" if "\n" in text else "\r", 0, line.start()) + 1
            raise SetupError(f"{name}:{number} is not a task, so none was read: {error}") from None
        if len(bodies) > MAX_TASKS:
            raise SetupError(_FULL)
    return bodies


def _tidy(body: Json) -> None:
    """Keywords are compared as they are, and ages as text."""
    for key in ("status", "issue_type"):
        if body.get(key):
            body[key] = body[key].strip().lower()
    if (created := body.get("created_at")) and not re.fullmatch(r"[\d-]+T[\d:.]+Z", created):
        body["created_at"] = _stamp(datetime.fromisoformat(created))


def _present(body: Json) -> Json:
    return {key: value for key, value in body.items() if value not in (None, "", [])}


def _without(body: Json, other: str) -> list[Json]:
    return [edge for edge in body.get("dependencies", []) if edge["depends_on_id"] != other]


def _edge(id: str, other: str, type: str) -> Json:
    return {"issue_id": id, "depends_on_id": other, "type": type, "created_at": _now()}


def _now() -> str:
    return _stamp(datetime.now(UTC))


def _stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
