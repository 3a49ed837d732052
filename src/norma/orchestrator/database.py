"""A SQLite file that the threads of this process share."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.failures import Failure
from ..system import sqlite


class Database:
    def __init__(self, path: Path, migrations: Path, fault: type[Failure] = Failure) -> None:
        self._path, self._fault = path, fault
        self._lock = threading.RLock()
        with self._used():
            self._db = sqlite.connect(path)
            try:
                sqlite.migrate(self._db, migrations)
            except BaseException:
                self._db.close()
                raise

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._used():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._used(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def close(self) -> None:
        with self._used():
            self._db.close()

    @contextmanager
    def _used(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise self._fault(f"cannot use {self._path}: {error}") from None
