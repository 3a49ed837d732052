"""Finding and zeroing the unused space inside the pages of a SQLite file.

`secure_delete` zeroes a row that is deleted, but not the copy that stayed behind when SQLite once
moved the row to another page. VACUUM removes those, and keeps every writer waiting while it writes
the whole file anew. Such copies lie in the "unallocated region" of a b-tree page, between its cell
pointers and its cells (sqlite.org/fileformat2.html, section 1.6). SQLite takes nothing from that
region, so zeroing it changes nothing of the database, even if the power fails half way.

SQLite has no statement for this, so the file is written directly. Three rules make that safe:

- A page is read and written only while nobody else can write to the file. The caller sees to that.
- A descriptor is never closed while its file exists, since that would drop this process's locks.
- Only the very file that the caller's connections have open is written, whatever its name leads to.
"""

import io
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the first byte of a b-tree page. Any other page starts with a page number, or is free."""
_MOST_PAGES = 2 << 24
"""Below this, no page number starts with one of those bytes."""
_LOCK_BYTE = 1 << 30
"""The page that has it holds no data, and on Windows cannot be read."""

_lock = threading.Lock()
"""Held while any descriptor is in use, so that none is closed and its number given to another."""
_descriptors: list[int] = []


class PagedFile:
    """The main file of a database without `auto_vacuum`. Get one with `paged_file`."""

    def __init__(self, descriptor: int, page_size: int) -> None:
        self._page_size = page_size
        self._file = io.FileIO(descriptor, "r+", closefd=False)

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
                self._file.seek(offset + unused.start)
                self._file.write(bytes(len(unused)))

    def sync(self) -> None:
        """Wait for the disk."""
        os.fsync(self._file.fileno())

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _leftovers(self, offset: int) -> range | None:
        """The page's unused space, if there is anything in it."""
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


@contextmanager
def paged_file(path: Path, opened: os.stat_result, page_size: int) -> Iterator[PagedFile]:
    """The file that was at `path` when SQLite opened it. One thread at a time is in such a block.

    Args:
        path: Its name.
        opened: Its status at that time.
        page_size: In bytes.

    Raises:
        OSError: It has been deleted or replaced since.
    """
    with _lock:
        _close_deleted()
        if _descriptor_of(opened) is None:
            _descriptors.append(os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0)))
        descriptor = _descriptor_of(opened)
        if descriptor is None:
            raise OSError(f"{path.name} was replaced while in use")
        yield PagedFile(descriptor, page_size)


def _descriptor_of(file: os.stat_result) -> int | None:
    return next((each for each in _descriptors if os.path.samestat(os.fstat(each), file)), None)


def _close_deleted() -> None:
    """Their locks guard nothing."""
    for descriptor in list(_descriptors):
        if not os.fstat(descriptor).st_nlink:
            _descriptors.remove(descriptor)
            os.close(descriptor)


def _after_fork() -> None:
    """A child would share its parent's place in each file. It has no locks to lose yet."""
    global _lock
    _lock = threading.Lock()
    while _descriptors:
        os.close(_descriptors.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
