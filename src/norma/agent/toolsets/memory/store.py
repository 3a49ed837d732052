"""Memories as Markdown files, with an index beside them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count, zip_longest
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import quote

from ....config.tree import MAX_BYTES, read_file
from ....core.failures import SetupError
from ....core.text import choices, clean, one_line
from ....system.atomic import write_atomic
from ... import documents
from .entries import MemoryEntry, MemoryKind, load
from .ranking import folded, scores

Where = Literal["project", "personal"]

INDEX = "MEMORY.md"
LESSON_ROOM = 900
_LESSON = 280
_INDEX_ROOM = 200_000
"""Characters, so that the index stays small enough to be read back."""
_INDEX_LINE = re.compile(
    r"- \[(?:[^]\\]|\\.)*+\]\([^/)]*\.md\) —|\([\d,]+ more: RecallMemory".encode(), re.I
)


class Store:
    """A project's folder of memories, and perhaps a personal one.

    Every method blocks, and is safe beside other threads and processes.
    """

    def __init__(
        self, folder: str | os.PathLike[str], personal: str | os.PathLike[str] | None = None
    ) -> None:
        self.folder = documents.folder_path(folder)
        self.personal = None if personal is None else documents.folder_path(personal)
        self._shelf = documents.Shelf(lambda path: load(path, path.parent != self.folder))

    def entries(self, *, retired: bool = False) -> list[MemoryEntry]:
        """The newest first. `retired` adds those that are superseded or expired."""
        found = [each for each in self._read()[0] if retired or each.status == "active"]
        return sorted(found, key=lambda each: -each.updated)

    @property
    def problems(self) -> list[str]:
        """For each file that is left out, its name, the line and what is wrong."""
        return self._read()[1]

    def get(self, name: str, scope: Where | None = None) -> MemoryEntry:
        """Without a `scope`, the project's comes before a personal one of the same name."""
        found = self._find(name, scope)
        if found is None:
            hint = choices(name, [each.name for each in self.entries()[:50]])
            raise SetupError(f"no memory is named {one_line(name)!r}: {hint}")
        return found

    def recall(self, query: str, limit: int = 5) -> list[MemoryEntry]:
        """The best matches first, and of equals the newest.

        It matches words, not meaning. It ignores case and accents, allows for endings, and needs no
        spaces in Chinese, Japanese or Thai. A name counts most, and a rare word more than a common
        one. Of a long query, the first 200 different words count.
        """
        entries = self.entries()
        scored = zip(scores(query, [each.searched for each in entries]), entries, strict=True)
        return [each for score, each in sorted(scored, key=lambda p: -p[0])[:limit] if score]

    def record(
        self,
        name: str,
        content: str,
        *,
        description: str = "",
        type: MemoryKind = "project",
        scope: Where = "project",
        skill: str = "",
        supersedes: str = "",
        acknowledged: bool = True,
    ) -> MemoryEntry:
        """Save a memory, in place of any of that name in its scope."""
        name = one_line(clean(name), 200)
        content = clean(content).replace("\0", "").strip()
        if not (name and content):
            raise SetupError("a memory needs a name and some content: give both")
        if len(content.encode()) > MAX_BYTES // 2:
            raise SetupError("a memory holds at most 512 KiB: save where to find this instead")
        if type not in get_args(MemoryKind):
            raise SetupError(f"{type!r} is not a type: {choices(str(type), get_args(MemoryKind))}")
        folder = self._folder_of(scope)
        with self._changing(folder):
            old = self.get(supersedes, scope) if supersedes else None
            same = self._find(name, scope)
            if same is None and self._shelf.is_full:
                raise SetupError(f"the memory is full, as {documents.TOO_MANY}")
            path = same.path if same else _free_path(folder, name)
            fields = {
                "name": name,
                "description": one_line(description),
                "type": type,
                "skill": one_line(skill),
                "updated": datetime.now(UTC).isoformat(),
                "acknowledged": None if acknowledged else False,
            }
            documents.write(path, fields, content, self._mode_in(folder))
            if old is not None and old.path != path:
                documents.set_field(old.path, "status", "superseded")
            return load(path, scope == "personal")

    def acknowledge(self, name: str, scope: Where | None = None) -> None:
        """Mark a memory that a model wrote as confirmed by a person."""
        self._set(self.get(name, scope), "acknowledged", True)

    def expire(self, name: str, scope: Where | None = None) -> None:
        """Keep its file, but show it to no model again."""
        self._set(self.get(name, scope), "status", "expired")

    def forget(self, name: str, scope: Where | None = None) -> None:
        """Delete its file."""
        path = self.get(name, scope).path
        with self._changing(path.parent):
            path.unlink(missing_ok=True)

    def lessons(self, skills: Iterable[str] = (), *, general: bool = True) -> str:
        """Lines for a prompt: the lessons of these skills and, if `general`, those of no skill.

        The scopes take turns, newest first, so that none can use up the room.
        """
        wanted = set(map(_key, skills))
        if general:
            wanted.add("")
        lessons = [e for e in self.entries() if e.type == "lesson" and _key(e.skill) in wanted]
        scopes = [[e for e in lessons if e.scope == s] for s in ("skill", "project", "personal")]
        lines = [
            f"- {one_line(each.content, _LESSON)}{'' if each.acknowledged else ' (unconfirmed)'}"
            for turn in zip_longest(*scopes)
            for each in filter(None, turn)
        ]
        return fitted(lines, LESSON_ROOM)

    def _read(self) -> tuple[list[MemoryEntry], list[str]]:
        """Links are passed over: a project's could lead to any file of the user's."""
        return self._shelf.read(
            path
            for folder in filter(None, (self.folder, self.personal))
            for path in documents.listed(folder)
            if path.name.lower().endswith(".md") and path.name.lower() != INDEX.lower()
            if path.is_file() and not path.is_symlink()
        )

    def _find(self, name: str, scope: Where | None) -> MemoryEntry | None:
        folder = self._folder_of(scope) if scope else scope
        key = _key(name)
        named = (each for each in self._read()[0] if _key(each.name) == key)
        return next((each for each in named if folder in (None, each.path.parent)), None)

    def _folder_of(self, scope: Where) -> Path:
        if scope not in get_args(Where):
            raise SetupError(f"{scope!r} is not a scope: use project or personal")
        folder = self.folder if scope == "project" else self.personal
        if folder is None:
            raise SetupError("this memory has no personal= folder: use the project scope")
        return folder

    def _set(self, entry: MemoryEntry, key: str, value: object) -> None:
        with self._changing(entry.path.parent):
            documents.set_field(entry.path, key, value)

    @contextmanager
    def _changing(self, folder: Path) -> Iterator[None]:
        from filelock import FileLock

        with documents.changing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / ".lock", timeout=30):
                index = folder / INDEX
                written = None
                if not index.is_symlink():
                    written = read_file(index) or b""
                yield
                if written is not None and b"\0" not in written:  # UTF-16 would be spoilt.
                    self._write_index(folder, written)

    def _write_index(self, folder: Path, written: bytes) -> None:
        """Whatever else a person has written in it stays, above the list."""
        lines = written.removeprefix(b"\xef\xbb\xbf").splitlines()
        own = b"".join(line + b"\n" for line in lines if not _INDEX_LINE.match(line))
        listed = [_index_line(each) for each in self.entries() if each.path.parent == folder]
        text = clean(fitted(listed, _INDEX_ROOM))
        if listed:
            text += "\n"
        write_atomic(folder / INDEX, own + text.encode(), mode=self._mode_in(folder))

    def _mode_in(self, folder: Path) -> int | None:
        return None if folder == self.folder else 0o600


def _index_line(entry: MemoryEntry) -> str:
    name = re.sub(r"[][\\]", r"\\\g<0>", entry.name)
    link = re.sub(r"[\s()%]", lambda found: quote(found[0]), entry.path.name)
    return f"- [{name}]({link}) — {entry.description}"


def fitted(lines: list[str], room: int) -> str:
    """The first lines that fit, and how many do not."""
    for index, line in enumerate(lines):
        room -= len(line) + 1
        if room < 0:
            lines = [*lines[:index], f"({len(lines) - index:,} more: RecallMemory finds them)"]
            break
    return "\n".join(lines)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "-", unicodedata.normalize("NFKC", name).casefold().strip())


def _free_path(folder: Path, name: str) -> Path:
    """Two names can have one slug, and a file that does not load is somebody's work too."""
    slug = "-".join(re.sub("[+#]", "", folded(name)).split())[:50].rstrip("-") or "note"
    taken = {INDEX.lower(), *(path.name.lower() for path in documents.listed(folder))}
    names = (f"{slug}.md" if n == 1 else f"{slug}-{n}.md" for n in count(1))
    return folder / next(each for each in names if each not in taken)
