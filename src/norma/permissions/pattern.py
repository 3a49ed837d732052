"""Finding the paths on disk that a rule's pattern covers."""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH116

import os
import re
import sys
import threading
from collections.abc import Container, Iterator
from itertools import islice
from typing import NamedTuple

from .paths import TooMany, has_settled, reach, real, slashed, within

_FOLDER_COST = 10
"""Opening a folder takes about as long as matching this many names."""


class _Listing(NamedTuple):
    stamp: tuple[int, int, int] | None
    """The folder's device, inode and time of change."""
    matches: list[str]
    folders: list[str]
    size: int


_NOTHING = _Listing(None, [], [], 0)


class PathPattern:
    """A rule's path pattern, as it applies in one project."""

    def __init__(
        self,
        regex: re.Pattern[str],
        starts: tuple[tuple[str, float], ...],
        skip: Container[str] = (".git",),
        only_files: bool = False,
    ) -> None:
        self._skip, self._only_files = skip, only_files
        self.regex = regex
        """Matches the absolute paths that are covered."""
        self.starts = starts
        """Where on disk the matches are: a path, and how many levels below it they can be."""
        self._listings: dict[str, _Listing] = {}
        self._linked: set[str] = set()
        """What matching links have led to. No mount holds a link, so a command can remove one."""
        self._lock = threading.Lock()

    def find(self, under: str, limit: int) -> str | None:
        """A path that matches, or a folder that is shut. Raises `TooMany` past `limit` names."""
        return next(self.search(under, limit), None)

    def find_all(self, root: str, most: int) -> list[str]:
        """The real paths of all of those, topmost only. A pattern serves either this or `find`."""
        with self._lock:
            found = set(self._linked)
            for path in self.search("/", sys.maxsize):
                if (actual := real(path)) != path:
                    if within(root, actual):
                        continue  # One stray link must not take the whole project away.
                    self._linked.add(actual)
                found.add(actual)
                if len(found) >= most:
                    break
            return list(found)

    def search(self, under: str, limit: int) -> Iterator[str]:
        """All that `find` could give, nearest the top first."""
        for start, depth in self.starts:
            if within(under, start):
                start, depth = under, depth - under[len(start) :].count("/") + (start == "/")
            elif not within(start, under):
                continue
            if self.regex.match(start) and not self._only_files:
                yield from [start] if os.path.lexists(start) or reach(start) else []
                continue
            level = [start]
            while level and depth > 0:
                folders, level, depth = level, [], depth - 1
                for folder in folders:
                    _, matches, below, size = self._look(folder, limit)
                    yield from matches
                    limit -= size
                    if limit <= 0:
                        raise TooMany
                    level += below

    def _look(self, folder: str, limit: int) -> _Listing:
        """What a folder holds now. It is listed again only after it changes."""
        try:
            status = os.stat(folder)
            stamp = status.st_dev, status.st_ino, status.st_ctime_ns
            listing = self._listings.get(folder, _NOTHING)
            if listing.stamp == stamp:
                return listing
            return self._list(folder, limit, stamp if has_settled(status.st_ctime_ns) else None)
        except PermissionError:
            return _Listing(None, [folder], [], _FOLDER_COST)
        except OSError:
            return _NOTHING

    def _list(self, folder: str, limit: int, stamp: tuple[int, int, int] | None) -> _Listing:
        with os.scandir(folder) as found:
            entries = list(islice(found, limit))
        matches, folders = [], []
        for entry in entries:
            path, is_folder = slashed(entry.path), entry.is_dir(follow_symlinks=False)
            if not (is_folder and self._only_files) and self.regex.match(path):
                matches.append(path)
            elif is_folder and entry.name not in self._skip:
                folders.append(path)
        listing = _Listing(stamp, matches, folders, len(entries) + _FOLDER_COST)
        if len(entries) < limit:
            gone = list(set(self._listings.get(folder, _NOTHING).folders).difference(folders))
            for each in gone:
                gone += self._listings.pop(each, _NOTHING).folders
            self._listings[folder] = listing
        return listing
