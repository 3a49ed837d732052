"""Transactions on a few shared connections. Everything here blocks, so it runs in threads.

A connection keeps nothing from one transaction to the next: no setting, lock or prepared statement.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import TransactionStatus

from .address import Address

T = TypeVar("T")


class Unsure(psycopg.Error):
    """The connection broke during a commit, so the work must not simply be done again."""


class PooledConnection:
    """A connection, with what costs as much to make as a short statement does to run."""

    def __init__(self, address: Address) -> None:
        self.connection = psycopg.connect(
            autocommit=True, prepare_threshold=None, **address.parameters
        )
        self.cursor = psycopg.ClientCursor(self.connection)
        self.literal = Transformer(self.connection).as_literal


class Statements:
    """A transaction. Statements are kept back until an answer is needed, and then sent as one."""

    def __init__(self, link: PooledConnection, opening: str) -> None:
        self._cursor = link.cursor
        self._literal = link.literal
        self._opening = opening.encode()
        self._unsent = [self._opening]
        self._last: Received | None = None
        self._closing = "COMMIT"
        self.begun = False

    def unlock_early(self, then_wait: bool) -> None:
        """Commit without waiting for the disk, and then, in the same trip, wait for all so far.

        An empty message in the log is the least that makes a second transaction wait.
        """
        self.script("SET LOCAL synchronous_commit = off")
        if then_wait:
            self._closing = "COMMIT; SELECT pg_logical_emit_message(true, 'norma', '')"

    def execute(self, query: str, values: Sequence[Any], /) -> Received:
        """Add a statement, with its values written into it as quoted literals."""
        text, order = _placeholders(query)
        literals = [b"NULL" if value is None else self._literal(value) for value in values]
        return self._add(text % tuple([literals[n] for n in order]))

    def script(self, text: str) -> Received:
        """Add SQL that takes no values. It may be several statements."""
        return self._add(text.encode())

    def copy(self, statement: str, rows: Iterable[Sequence[Any]]) -> int:
        """Run a `COPY ... FROM STDIN` with these rows, and give how many there were."""
        self.send()
        with self._cursor.copy(statement.encode()) as copy:
            for row in rows:
                copy.write_row(row)
        return self._cursor.rowcount

    def _add(self, statement: bytes) -> Received:
        self._unsent.append(statement)
        self._last = Received(self)
        return self._last

    def answer(self, to: Received) -> psycopg.Cursor[Any]:
        """Send what is waiting, and give the cursor at `to`, which must be the latest statement."""
        assert to is self._last, "read a statement's answer before making the next"
        self.send()
        return self._cursor

    def send(self) -> None:
        """Send the statements that were kept back, in one trip."""
        if self._unsent:
            text = b"\n;".join(self._unsent)
            self._unsent = []
            self.begun = True
            self._cursor.execute(text).set_result(-1)

    def commit(self) -> None:
        """Send the rest, and commit. Raises `Unsure` if the connection breaks during the commit."""
        if not self.begun:  # So that a connection which died while idle leaves no doubt.
            self.send()
        self.script(self._closing)
        try:
            self.send()
        except psycopg.OperationalError as error:
            if self._cursor.connection.broken:
                raise Unsure(str(error)) from error
            raise


class Received:
    """The result of a statement that may not have been sent yet. Reading it sends the statement."""

    def __init__(self, batch: Statements) -> None:
        self._batch = batch

    def fetchall(self) -> list[Any]:
        """All the rows that the statement gave."""
        return self._batch.answer(self).fetchall()

    @property
    def rowcount(self) -> int:
        """How many rows the statement gave or changed."""
        return self._batch.answer(self).rowcount


class ConnectionPool:
    """Connections to one database, which are opened on demand and then kept.

    It has as many connections as there have been threads in it at once.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: list[PooledConnection] = []
        milliseconds = int(address.lease * 1000)
        self._reading = f'SET LOCAL search_path = "{address.schema}"'
        # The server ends the transaction of a paused process, which would block all the others.
        self._writing = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._reading};"
            f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds // 2};"
            f"SET LOCAL lock_timeout = {milliseconds}"
        )

    def run(self, work: Callable[[Statements], T], *, writes: bool = True) -> T:
        """Run `work` on a free connection: as one transaction, or query by query to read."""
        link = self._take()
        try:
            if not writes:
                return work(_Reading(link, self._reading))
            batch = Statements(link, self._writing)
            outcome = work(batch)
            batch.commit()
            return outcome
        finally:
            self._give_back(link)

    def _take(self) -> PooledConnection:
        try:
            return self._idle.pop()
        except IndexError:
            return PooledConnection(self._address)

    def _give_back(self, link: PooledConnection) -> None:
        try:
            if link.connection.pgconn.transaction_status != TransactionStatus.IDLE:
                link.connection.rollback()
        except psycopg.Error:
            link.connection.close()
            self.close()  # Whatever broke this one has probably broken the others.
        else:
            self._idle.append(link)

    def close(self) -> None:
        """Close the idle connections. The pool opens new ones if it is used again."""
        while True:
            try:
                self._idle.pop().connection.close()
            except IndexError:
                return


class _Reading(Statements):
    """Each query is a transaction of its own, which saves the trip for a commit."""

    def _add(self, statement: bytes) -> Received:
        self._unsent = [self._opening]
        return super()._add(statement)


@functools.lru_cache(maxsize=1024)
def _placeholders(query: str) -> tuple[bytes, list[int]]:
    """From `?` and `?2` to `%s`, with the value that each one takes.

    Only statements that SQLite never sees may number theirs, as some Pythons deprecate that.
    """
    unnumbered = itertools.count()
    order = [int(n) - 1 if n else next(unnumbered) for n in re.findall(r"\?(\d*)", query)]
    return re.sub(r"\?\d*", "%s", query.replace("%", "%%")).encode(), order
