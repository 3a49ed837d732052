"""Transactions on a few shared connections. Everything here blocks, so it runs in threads.

A connection keeps nothing from one transaction to the next: no setting, lock or prepared statement.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg

from .address import Address

T = TypeVar("T")


class Unsure(psycopg.Error):
    """The connection broke during a commit, so the work must not simply be done again."""


class Batch:
    """A transaction. Statements are kept back until an answer is needed, and then sent as one."""

    def __init__(self, connection: psycopg.Connection[Any], opening: str) -> None:
        self._cursor = psycopg.ClientCursor(connection)
        self._unsent = [opening]
        self._last: Answer | None = None
        self._closing = "COMMIT"
        self.begun = False

    def unlock_early(self, then_wait: bool) -> None:
        """Commit without waiting for the disk, and then, in the same trip, wait for all so far.

        An empty message in the log is the least that makes a second transaction wait.
        """
        self.script("SET LOCAL synchronous_commit = off")
        if then_wait:
            self._closing = "COMMIT; SELECT pg_logical_emit_message(true, 'norma', '')"

    def execute(self, query: str, values: Sequence[Any], /) -> Answer:
        text, order = _placeholders(query)
        return self.script(self._cursor.mogrify(text, [values[n] for n in order]))

    def script(self, text: str) -> Answer:
        self._unsent.append(text)
        self._last = Answer(self)
        return self._last

    def answer(self, to: Answer) -> psycopg.Cursor[Any]:
        assert to is self._last, "read a statement's answer before making the next"
        self.send()
        return self._cursor

    def send(self) -> None:
        if self._unsent:
            text, self._unsent, self.begun = "\n;".join(self._unsent), [], True
            self._cursor.execute(text).set_result(-1)

    def commit(self) -> None:
        if not self.begun:  # So that a connection which died while idle leaves no doubt.
            self.send()
        self.script(self._closing)
        try:
            self.send()
        except psycopg.OperationalError as error:
            if self._cursor.connection.broken:
                raise Unsure(str(error)) from error
            raise


class Answer:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def fetchall(self) -> list[Any]:
        return self._batch.answer(self).fetchall()

    @property
    def rowcount(self) -> int:
        return self._batch.answer(self).rowcount


class Pool:
    """It has as many connections as there have been threads in it at once."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._idle: list[psycopg.Connection[Any]] = []
        milliseconds = int(address.lease * 1000)
        self._reading = f'SET LOCAL search_path = "{address.schema}"'
        # The server ends the transaction of a paused process, which would block all the others.
        self._writing = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._reading};"
            f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds // 2};"
            f"SET LOCAL lock_timeout = {milliseconds}"
        )

    def run(self, work: Callable[[Batch], T], *, writes: bool = True) -> T:
        connection = self._take()
        try:
            if not writes:
                return work(_Reading(connection, self._reading))
            outcome = work(batch := Batch(connection, self._writing))
            batch.commit()
            return outcome
        finally:
            self._give_back(connection)

    def _take(self) -> psycopg.Connection[Any]:
        try:
            return self._idle.pop()
        except IndexError:
            parameters = self._address.parameters
            return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)

    def _give_back(self, connection: psycopg.Connection[Any]) -> None:
        try:
            connection.rollback()
        except psycopg.Error:
            connection.close()
            self.close()  # Whatever broke this one has probably broken the others.
        else:
            self._idle.append(connection)

    def close(self) -> None:
        while True:
            try:
                self._idle.pop().close()
            except IndexError:
                return


class _Reading(Batch):
    """Each query is a transaction of its own, which saves the trip for a commit."""

    def __init__(self, connection: psycopg.Connection[Any], opening: str) -> None:
        super().__init__(connection, opening)
        self._opening = opening

    def script(self, text: str) -> Answer:
        self._unsent = [self._opening]
        return super().script(text)


@functools.lru_cache(maxsize=1024)
def _placeholders(query: str) -> tuple[str, list[int]]:
    """From `?` and `?2` to psycopg's `%s`, with the value that each one takes.

    Only statements that SQLite never sees may number theirs, as some Pythons deprecate that.
    """
    unnumbered = itertools.count()
    order = [int(n) - 1 if n else next(unnumbered) for n in re.findall(r"\?(\d*)", query)]
    return re.sub(r"\?\d*", "%s", query.replace("%", "%%")), order
