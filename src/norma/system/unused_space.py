"""Finding and zeroing the unused space inside the pages of a SQLite file.

`secure_delete` zeroes a row that is deleted, but not the copy that stayed behind when SQLite once
moved the row to another page. VACUUM removes those, and keeps every writer waiting while it writes
the whole file anew. Such copies lie in the "unallocated region" of a b-tree page, between its cell
pointers and its cells (sqlite.org/fileformat2.html, section 1.6). SQLite takes nothing from that
region, so zeroing it changes nothing of the database, even if the power fails half way.
"""

import io
import os
import struct
import threading
from collections.abc import Iterable
from pathlib import Path

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the first byte of a b-tree page. Any other page starts with a page number, or is free."""
_MOST_PAGES = 2 << 24
"""Below this, no page number starts with one of those bytes."""
_LOCK_BYTE = 1 << 30
"""The page that has it holds no data, and on Windows cannot be read."""

_lock = threading.Lock()
_descriptors: dict[tuple[int, int], int] = {}
"""By device and inode. Closing one would drop this process's locks on it, so they stay open."""


class PagedFile:
    """The main file of a database without `auto_vacuum`, which has pages of `page_size` bytes."""

    def __init__(self, path: Path, page_size: int) -> None:
        self._page_size = page_size
        self._file = _kept_open(path)

    @property
    def is_too_large(self) -> bool:
        """Whether its kinds of page can no longer be told apart."""
        return self._size() // self._page_size >= _MOST_PAGES

    def untidy_pages(self) -> list[int]:
        """The offsets of the pages whose unused space is not zero. Others may write meanwhile."""
        offsets = range(self._page_size, self._size(), self._page_size)  # The first has the schema.
        return [offset for offset in offsets if offset != _LOCK_BYTE and self._leftovers(offset)]

    def tidy(self, offsets: Iterable[int]) -> None:
        """Zero these pages' unused space. Nothing else may write to the file meanwhile."""
        for offset in offsets:
            unused = self._leftovers(offset)
            if unused:
                with _lock:
                    self._file.seek(offset + unused.start)
                    self._file.write(bytes(len(unused)))

    def sync(self) -> None:
        """Wait for the disk."""
        os.fsync(self._file.fileno())

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _leftovers(self, offset: int) -> range | None:
        """The page's unused space, if there is anything in it."""
        with _lock:
            self._file.seek(offset)
            page = self._file.read(self._page_size)
        if len(page) < self._page_size or page[0] not in _HEADER_BYTES:
            return None
        cells, content = struct.unpack_from(">HH", page, 3)
        start = _HEADER_BYTES[page[0]] + 2 * cells
        end = content or 65_536
        if not start < end <= len(page) or page[start:end] == bytes(end - start):
            return None
        return range(start, end)


def _kept_open(path: Path) -> io.FileIO:
    with _lock:
        for key, descriptor in list(_descriptors.items()):
            if not os.fstat(descriptor).st_nlink:  # It was deleted, so its locks guard nothing.
                os.close(_descriptors.pop(key))
        found = path.stat()
        key = (found.st_dev, found.st_ino)
        if key not in _descriptors:
            _descriptors[key] = os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0))
        return io.FileIO(_descriptors[key], "r+", closefd=False)


def _after_fork() -> None:
    """A child would share its parent's place in each file. It has no locks to lose yet."""
    global _lock
    _lock = threading.Lock()
    while _descriptors:
        os.close(_descriptors.popitem()[1])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
