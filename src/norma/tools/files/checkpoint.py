"""A copy of the project's unignored files, from which a command's changes are found afterwards.

The copy is one temporary file without a name, which lasts as long as the session. It is brought up
to date before each command, by reading only the files whose status has changed. What a rewind needs
of it goes into the journal, so nothing here outlives the session or touches the user's git state.
"""

# Every file is looked at twice a command, and pathlib is several times slower on these strings.

import os
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple, Self

from ...core.changes import Content
from ...permissions.paths import has_settled
from .undo import content_at

MAX_FILE_BYTES = 16 << 20
MAX_BYTES = 1 << 30

_Stamp = tuple[int, int, int, int, int]
"""A file's mode, inode, size, time of writing and time of any change."""
_stamp: Callable[[os.stat_result], _Stamp] = attrgetter(
    "st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns"
)


class KeptPath(NamedTuple):
    """What stood at a path when it was last looked at."""

    stamp: _Stamp
    kind: Literal["file", "folder", "link"]
    start: int | None
    """Where its bytes are in the copy. None if they could not be kept."""
    size: int = 0
    is_settled: bool = True
    """False if it had only just been written, as a second write might not change its stamp."""

    @property
    def mode(self) -> int:
        """Its permission bits."""
        return stat.S_IMODE(self.stamp[0])

    @property
    def identity(self) -> tuple[int, ...]:
        """What it keeps when it is moved."""
        return self.stamp[1:4]

    @property
    def changed_at(self) -> int:
        """When it was last written, made or renamed, in nanoseconds."""
        return self.stamp[4]

    def is_like(self, other: "KeptPath | None") -> bool:
        """Whether a later look at the path found the same content."""
        return other is self or (other is not None and other[1:4] == self[1:4])


class Checkpoint:
    """A session's one. Its methods block, and names are relative to the root."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """To be held from `stale` to `update`."""
        self.paths: dict[str, KeptPath] = {}
        """The files, and the folders that hold them. A change makes a new mapping."""
        self.taken_at = 0
        """When `stale` last began, in nanoseconds, by the clock that stamps files."""
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._size = 0
        self._close = weakref.finalize(self, self._copy.close)

    def stale(self, root: str) -> set[str]:
        """The names that may have changed since they were kept."""
        os.utime(self._copy.fileno())
        self.taken_at = os.fstat(self._copy.fileno()).st_ctime_ns
        found = set()
        folder = os.open(root, os.O_RDONLY)
        try:
            for name, kept in self.paths.items():
                try:
                    if _stamp(os.lstat(name, dir_fd=folder)) != kept.stamp or not kept.is_settled:
                        found.add(name)
                except OSError:
                    found.add(name)
        finally:
            os.close(folder)
        # What a folder held may look the same through a link that has taken its place.
        folders = {name for name in found if self.paths[name].kind == "folder"}
        if gone := tuple(f"{name}/" for name in folders - _real_folders(root, folders).keys()):
            found.update(name for name in self.paths if name.startswith(gone))
        return found

    def update(self, root: str, names: Collection[str], is_hidden: Callable[[str], bool]) -> None:
        """Look at these names again, and keep what is new in them. A hidden file is not read."""
        paths = dict(self.paths)
        folders = _real_folders(root, {name.rpartition("/")[0] for name in names})
        for name in names:
            earlier = paths.pop(name, None)
            if name.rpartition("/")[0] not in folders:
                continue
            try:
                stamp = _stamp(os.lstat(f"{root}/{name}"))
            except PermissionError:  # It is not gone, and nothing can be said of it.
                paths |= {name: earlier} if earlier else {}
                continue
            except OSError:
                continue
            if stat.S_ISDIR(stamp[0]):
                folders[name] = stamp
            elif not is_hidden(f"{root}/{name}"):
                paths[name] = self._keep(Path(root, name), stamp, earlier)
        del folders[""]
        self.paths = paths | {name: KeptPath(each, "folder", 0) for name, each in folders.items()}

    def forget_all_but(self, names: Set[str]) -> None:
        """Stop looking at the files that are not among these, such as those now ignored."""
        if others := [n for n in self.paths.keys() - names if self.paths[n].kind != "folder"]:
            self.paths = dict(self.paths)
            for name in others:
                del self.paths[name]

    def content(self, kept: KeptPath) -> Content | None:
        """What was kept of a path, or None if it was too large or could not be read."""
        if kept.start is None:
            return None
        return Content(kept.kind, kept.mode, os.pread(self._copy.fileno(), kept.size, kept.start))

    def _keep(self, path: Path, stamp: _Stamp, earlier: KeptPath | None) -> KeptPath:
        size, changed = stamp[2], stamp[4]
        if size <= MAX_FILE_BYTES:
            with suppress(OSError):
                is_settled = has_settled(changed)
                content = content_at(path)
                if earlier is not None and self.content(earlier) == content:
                    return earlier._replace(stamp=stamp, is_settled=is_settled)
                start, size = self._size, len(content.data)
                fits = start + size <= MAX_BYTES
                if fits and os.pwrite(self._copy.fileno(), content.data, start) == size:
                    self._size += size
                    return KeptPath(stamp, content.kind, start, size, is_settled)
        return KeptPath(stamp, "file", None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._close()


def _real_folders(root: str, names: Iterable[str]) -> dict[str, _Stamp]:
    """Those of these folders, and of the ones above, that no link leads to. The root is ""."""
    every: set[str] = set()
    for name in names:
        while name and name not in every:
            every.add(name)
            name = name.rpartition("/")[0]
    found = {"": _stamp(os.lstat(root))}
    for name in sorted(every):
        above, _, last = name.rpartition("/")
        if above in found and last not in ("", ".", ".."):
            with suppress(OSError):
                if stat.S_ISDIR((status := os.lstat(f"{root}/{name}")).st_mode):
                    found[name] = _stamp(status)
    return found
