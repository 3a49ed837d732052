"""Work that no commit can hold: files under an ignored path, or inside a submodule.

A worktree has the only copy of those, so they are moved out before it is removed. What set-up and
checks make is not work, and nor are caches. Everything here blocks.

What agents made or changed goes to `.norma/runs/<run>/unlanded/`, and is named in the report. Only
`norma prune --force` removes it.
"""

import fnmatch
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..core.text import one_line
from ..system.atomic import write_atomic
from .worktrees import LITTER, OURS, Worktree, is_inside

UNLANDED = "unlanded"
"""The folder of a run that they are moved to."""

_NOT_WORK = (*LITTER, "*.pyc", "*.egg-info", ".coverage", ".hypothesis", ".tox", ".gradle")
_is_litter = re.compile("|".join(map(fnmatch.translate, _NOT_WORK))).match
_CACHE_MARKS = {"CACHEDIR.TAG", "pyvenv.cfg"}
_SUBMODULE = "160000 "


class Untracked:
    """The files of a worktree that are in no commit. What is known of them survives a crash."""

    def __init__(self, tree: Worktree) -> None:
        self._tree, self._file = tree, tree.path.with_suffix(".untracked")
        known = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self._disposable: dict[str, list[int]] = known.get("disposable", {})
        """The size and time of each file that set-up or a check made."""
        self._written: list[str] = known.get("written", [])

    def work(self) -> dict[str, list[int]]:
        """The size and time of each file that an agent has made or changed."""
        return {name: stamp for name, stamp in self._all() if self._disposable.get(name) != stamp}

    def left_of(self, work: dict[str, list[int]]) -> set[str]:
        """What is still work, after set-up may have run again.

        An agent that installs a package rewrites files that set-up made, such as a version file.
        Those that set-up has now rewritten in turn are its own, unless a file tool wrote them.
        """
        doubtful = (work.keys() & self._disposable.keys()) - set(self._written)
        now = dict(self._all()) if doubtful else {}
        return work.keys() - {name for name in doubtful if now.get(name) != work[name]}

    def disown(self, work: set[str]) -> None:
        """Take all files but these, as they are now, for what set-up or a check has made."""
        self._disposable = {name: stamp for name, stamp in self._all() if name not in work}
        self._save()

    def note_written(self, paths: Iterable[str]) -> None:
        """What a file tool has written is work, even inside a cache."""
        top = self._tree.path
        found = [(top / path).resolve() for path in paths]
        names = [path.relative_to(top).as_posix() for path in found if path.is_relative_to(top)]
        self._written = sorted({*self._written, *names})
        self._save()

    def move_work(self, folder: Path) -> None:
        """Move the work to the same paths below `folder`."""
        for name in self.work():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._tree.path / name).replace(folder / name)

    def _all(self) -> Iterator[tuple[str, list[int]]]:
        tops = self._tops()
        names = {name for top in tops for name in self._files_at(top)}
        names.update(name for name in self._written if is_inside(name, tops))
        for name in names:
            path = self._tree.path / name
            # A command may have put a link, to anywhere, in the place of a folder.
            if path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file()):
                status = path.lstat()
                yield name, [status.st_size, status.st_mtime_ns]

    def _tops(self) -> list[str]:
        """Each submodule, and the topmost of the paths that git does not track."""
        tops = []
        listed = self._tree.git("ls-files", "-z", "-t", "--stage", "--others", "--directory")
        for entry in listed.split("\0")[:-1]:
            tag, rest = entry.split(" ", 1)
            if tag == "?":
                tops.append(rest.rstrip("/"))
            elif rest.startswith(_SUBMODULE):
                tops.append(rest.partition("\t")[2])
        return [top for top in tops if not is_inside(top, OURS)]

    def _files_at(self, name: str) -> Iterator[str]:
        pending = [name]
        while pending:
            name = pending.pop()
            path = self._tree.path / name
            if _is_litter(path.name):
                continue
            if path.is_symlink() or not path.is_dir():
                yield name
            elif _CACHE_MARKS.isdisjoint(inside := os.listdir(path)):  # noqa: PTH208
                pending += [f"{name}/{each}" for each in inside]

    def _save(self) -> None:
        known = {"disposable": self._disposable, "written": self._written}
        write_atomic(self._file, json.dumps(known).encode())


def remark_on(folder: Path) -> str:
    """What to add to a cycle's last message about the work that was moved to `folder`, if any."""
    files = [each for each in folder.rglob("*") if each.is_symlink() or not each.is_dir()]
    if not files:
        return ""
    names = sorted(each.relative_to(folder).as_posix() for each in files)
    return (
        f"; not landed, being ignored or in a submodule: {one_line(', '.join(names), 200)} "
        f"(kept in {folder})"
    )
