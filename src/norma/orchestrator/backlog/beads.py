"""Beads, through its `bd` command.

It is the backlog of a repository that has `.beads`. `norma init` runs `bd init` if `bd` is on PATH,
which adds to `.gitignore`, and keeps it from committing. Only bd 0.62.0 was tried, on Linux, with
MySQL 9.6 standing in for its Dolt server.
"""

import os
import shutil
import subprocess
import threading
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from ...core.failures import SetupError
from ...core.text import one_line
from .base import Backlog, BacklogError, Fields
from .task import Task, check_id

T = TypeVar("T")

_SECONDS = 120
_FLAGS = {"issue_type": "type", "acceptance_criteria": "acceptance", "external_ref": "external-ref"}


class _Named(msgspec.Struct):
    id: str


class BeadsBacklog(Backlog):
    """The backlog in a repository's `.beads`. Making one raises `SetupError` without `bd`."""

    def __init__(self, root: Path) -> None:
        if not shutil.which("bd"):
            raise SetupError("this repository keeps its tasks in .beads: put Beads' bd on PATH")
        self._root = root
        self._lock = threading.Lock()
        """Children that are created at once can be given the same id."""

    def all(self) -> dict[str, Task]:
        """List the tasks with `bd list`, closed ones included."""
        return {task.id: task for task in self._list("list", "--all")}

    def find(self, id: str) -> Task | None:
        """Look for the id with `bd list`."""
        # `show` would match part of an id, and gives links in another shape.
        return next(iter(self._list("list", "--all", f"--id={check_id(id)}")), None)

    def ready(self, tasks: Mapping[str, Task] | None = None) -> list[Task]:
        """Beads knows of dates and gates, but does not hold back a blocked epic's grandchildren."""
        theirs = {task.id for task in self._list("ready")}
        return [task for task in super().ready(tasks) if task.id in theirs]

    def start(self) -> None:
        """Set Beads up in the repository.

        `bd init` would commit whatever the user has staged, so it gets no usable index.
        """
        env = os.environ | {"GIT_INDEX_FILE": f"{os.devnull}/index"}
        self.run("init", "--quiet", "--prefix=norma", "--skip-hooks", "--skip-agents", env=env)

    def export(self) -> bytes:
        """What `bd export` prints, without Beads' memories."""
        return self.run("export", "--no-memories")

    def _create(
        self, fields: Fields, parent: str | None, labels: Sequence[str], after: Sequence[str]
    ) -> str:
        flags = [f"--labels={label}" for label in labels]
        flags += [f"--parent={parent}", "--no-inherit-labels"] if parent else []
        flags += [f"--deps={blocker}" for blocker in after]
        id = self._read(self.run("create", "--json", *flags, *_flags(fields)), _Named).id
        # Where bd refuses one of them, it only warns.
        if after and (refused := set(after) - set(self.get(id).blockers)):
            self._delete(id)
            raise SetupError(f"bd will not let it wait for {min(refused)}, so it was not added")
        return id

    def _update(
        self, id: str, fields: Fields, add: Collection[str], remove: Collection[str]
    ) -> None:
        labels = [f"--add-label={a}" for a in add] + [f"--remove-label={r}" for r in remove]
        self.run("update", id, *labels, *_flags(fields))

    def _close(self, id: str, reason: str) -> None:
        self.run("close", id, "--force", f"--reason={reason}")

    def link(self, id: str, other: str, type: str) -> None:
        """Add the link with `bd dep`, in place of any that the task has to the other."""
        links = [(id, link.depends_on_id) for link in self.get(id).dependencies]
        if (id, other) in links:
            self._unlink(id, other)
        self.run("dep", "add", id, other, f"--type={type}")

    def _unlink(self, id: str, other: str) -> None:
        self.run("dep", "remove", id, other)

    def _delete(self, id: str) -> None:
        self.run("delete", id, "--force")

    def _list(self, *arguments: str) -> list[Task]:
        said = self.run(*arguments, "--limit=0", "--json")
        return self._read(said.strip() or b"[]", list[Task])

    @staticmethod
    def _read(said: bytes, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(said, type=shape)
        except msgspec.DecodeError as error:
            raise BacklogError(f"bd's answer is not as version 0.62 gives it: {error}") from None

    def run(self, *arguments: str, env: Mapping[str, str] | None = None) -> bytes:
        """Run `bd`, one command at a time, and give its output.

        Raises `BacklogError` if it fails.
        """
        try:
            with self._lock:
                done = subprocess.run(
                    ["bd", *arguments],
                    cwd=self._root,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_SECONDS,
                    start_new_session=True,
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BacklogError(f"bd {arguments[0]} failed: {one_line(str(error))}") from None
        if done.returncode:
            said = (done.stdout + done.stderr).decode(errors="replace")
            raise BacklogError(f"bd {arguments[0]} failed: {one_line(said)}")
        return done.stdout


def _flags(fields: Fields) -> list[str]:
    # A description that is only a dash would be read from standard input.
    values = {name: "- " if value == "-" else value for name, value in fields.items()}
    return [f"--{_FLAGS.get(name, name)}={value}" for name, value in values.items()]
