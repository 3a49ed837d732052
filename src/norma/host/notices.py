"""Notices of what the agent changed, and telling those changes from anyone else's."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..core.changes import Change
from ..journal.facts import Changed, Fact, Finished
from ..journal.store import Journal
from ..journal.writer import Writer
from ..tools.files.undo import content_at, digest

ECHO_SECONDS = 30


class FilesChanged(NamedTuple):
    """One call's changes, once they are made. Paths are relative to the project."""

    id: str
    tool: str
    session_id: str
    written: tuple[str, ...]
    removed: tuple[str, ...]


class Workspace:
    """Follows what the agent changes under `root`, and gives `tell` a notice for each call."""

    def __init__(self, root: Path, journal: Journal, tell: Callable[[FilesChanged], None]) -> None:
        self._root = root
        self._journal = journal
        self._tell = tell
        self._coming: dict[tuple[str, str], list[Change]] = {}
        self._recent: dict[Path, tuple[float, str, str | None]] = {}

    def author(self, paths: Iterable[str | os.PathLike[str]]) -> str | None:
        """For a file watcher: the id of the one recent notice that explains all of these paths.

        None means an edit from outside, more than one call's, or one over 30 seconds ago.
        """
        ids = {self._author_of(self._root / path) for path in paths}
        return ids.pop() if len(ids) == 1 else None

    def _author_of(self, path: Path) -> str | None:
        at, id, after = self._recent.get(path, (0, None, None))
        if id is None or time.monotonic() - at > ECHO_SECONDS:
            return None
        try:
            return id if digest(content_at(path)) == after else None
        except OSError:
            return id if after is None else None

    def recorded(self, writer: Writer, fact: Fact | None) -> None:
        """As a watcher of writers, collect a call's changes and announce them if it succeeds."""
        if writer.journal is not self._journal:
            return
        if isinstance(fact, Changed) and Path(fact.change.path).is_relative_to(self._root):
            self._coming.setdefault((writer.session, fact.call_id), []).append(fact.change)
        elif isinstance(fact, Finished):
            result = fact.result
            changes = self._coming.pop((writer.session, result.call_id), None)
            if changes and result.status == "ok":
                self._made(changes, result.name, writer.session)

    def _made(self, changes: list[Change], tool: str, session: str) -> None:
        id = os.urandom(6).hex()
        now = time.monotonic()
        for path, (at, *_) in list(self._recent.items()):
            if now - at > ECHO_SECONDS:
                del self._recent[path]
        after = {Path(change.path): change.after for change in changes}
        self._recent |= {path: (now, id, made) for path, made in after.items()}
        names = {path.relative_to(self._root).as_posix(): made for path, made in after.items()}
        written = tuple(name for name, made in names.items() if made)
        removed = tuple(name for name, made in names.items() if not made)
        self._tell(FilesChanged(id, tool, session, written, removed))
