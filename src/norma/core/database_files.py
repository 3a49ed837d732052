"""The files of Norma's live SQLite databases, which nothing but SQLite may open.

Closing any descriptor of a file drops all the locks that the process has on it, and other processes
then take SQLite's log for abandoned. The files also hold every session. So whatever reads a path
that a model or a user chose does so with `open_file`. This is in `core` because attachments do.

That holds for a journal, a host's queue, a backlog and the record of cycles, by any name or link.
The sandbox hides them too. Of journals that only other processes use, it finds those in the
project's root and in `.norma`.
"""

# A search asks about every file, and pathlib is several times slower on these strings.
# ruff: noqa: PTH110, PTH112, PTH114, PTH116, PTH118, PTH119, PTH120

import errno
import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

ENDINGS = ("", "-wal", "-shm")
"""Of the names of a database, its log, and the log's index."""
WRITERS = "-writers"
"""Of the folder in which the processes that write to a database keep their lock files."""

_Identity = tuple[int, int]

_known: "weakref.WeakValueDictionary[int, DatabaseFiles]" = weakref.WeakValueDictionary()


class DatabaseFiles:
    """The three files of the database at a real `path`. They are guarded while this lives."""

    def __init__(self, path: Path) -> None:
        self.names = [f"{path}{ending}" for ending in ENDINGS]
        self.identities: dict[str, _Identity | None] = {}
        """The device and inode that each name had when SQLite opened it."""
        self.is_open = False
        _known[id(self)] = self

    def note_opened(self) -> None:
        """Remember which files the names stand for."""
        self.identities = {name: _identity(name) for name in self.names}
        self.is_open = True

    def note_closed(self) -> None:
        """Forget the log and its index, which SQLite removes when nobody uses them."""
        self.identities = dict(list(self.identities.items())[:1])
        self.is_open = False

    def lost(self) -> list[str]:
        """The names whose files have been deleted or replaced since they were opened."""
        return [name for name, was in self.identities.items() if _identity(name) != was]


def is_database_file(path: str | os.PathLike[str]) -> bool:
    """Whether the path leads to a file of a database that is in use, here or by another process."""
    name = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    if _is_open_here(_identity(name)) or any(name in each.names for each in _all_known()):
        return True
    database = name.removesuffix("-wal").removesuffix("-shm")
    if database.endswith(".db") and os.path.basename(os.path.dirname(database)) == ".norma":
        return True
    return os.path.isdir(database + WRITERS) and os.path.exists(f"{database}-wal")


def open_file(path: str | os.PathLike[str]) -> BufferedReader:
    """Open a file to read its bytes. Raises `PermissionError` for a file of a live database."""
    return open(path, "rb", opener=_open_unless_database)


def known_files() -> set[str]:
    """The real paths of the files of this process's databases."""
    return {name for each in _all_known() for name in each.names}


def database_files(root: str) -> set[str]:
    """The real paths of this process's databases, and of others' at the top of the project."""
    found = set(filter(os.path.exists, known_files()))
    if any(_has_hard_links(name) for name in found):
        found.update(name for name in _files_below(root) if _is_open_here(_identity(name)))
    for folder in (root, os.path.join(root, ".norma")):
        with suppress(OSError), os.scandir(folder) as entries:
            names = [each.path for each in entries if each.is_file(follow_symlinks=False)]
            found.update(map(os.path.realpath, filter(is_database_file, names)))
    return found


def _open_unless_database(path: str, flags: int) -> int:
    if not is_database_file(path):
        descriptor = os.open(path, flags)
        status = os.fstat(descriptor)
        if not _is_open_here((status.st_dev, status.st_ino)):
            return descriptor
        # A link was changed just now. The descriptor is never closed, so that the locks stay.
    raise PermissionError(errno.EACCES, "It is one of Norma's own databases", os.fspath(path))


def _all_known() -> list[DatabaseFiles]:
    alive = [reference() for reference in _known.valuerefs()]
    return [each for each in alive if each is not None]


def _is_open_here(identity: _Identity | None) -> bool:
    if identity is None:
        return False
    return any(each.is_open and identity in each.identities.values() for each in _all_known())


def _identity(name: str) -> _Identity | None:
    try:
        status = os.stat(name)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _has_hard_links(name: str) -> bool:
    with suppress(OSError):
        return os.stat(name).st_nlink > 1
    return False


def _files_below(root: str) -> Iterator[str]:
    for folder, _, names in os.walk(root):
        yield from (os.path.realpath(os.path.join(folder, name)) for name in names)
