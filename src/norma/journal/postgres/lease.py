"""Telling whether a process is alive: it keeps renewing a lease, by the database's clock.

A process that was taken for dead may come back. Epochs refuse its writes to the sessions that were
claimed since, and its holds have been charged in full, so what it still sends is paid for.
"""

import contextlib
import os
import threading
import time

import psycopg

from ...system.threads import start_daemon
from ..database import Transaction
from ..statements import RELEASE
from ..store import Claim
from .address import Address
from .pool import ConnectionPool

# Nobody could renew while the server was down, so every lease starts anew when it does.
_END = "greatest(renewed, pg_postmaster_start_time()) + lasts"
_CURRENT = f"{_END} > clock_timestamp()"
LIVING = f"SELECT holder FROM leases WHERE {_CURRENT}"
_RENEW = """
    INSERT INTO leases VALUES (?, clock_timestamp(), ? * interval '1 second')
    ON CONFLICT (holder) DO UPDATE SET renewed = clock_timestamp()
"""
_TIDY = f"""
    DELETE FROM leases
    WHERE holder IN (SELECT holder FROM leases WHERE NOT {_CURRENT} FOR UPDATE SKIP LOCKED)
"""


def is_alive(db: Transaction, holder: str) -> bool:
    """Whether the holder's lease is still current, by the database's clock."""
    return seconds_left(db, holder) > 0


def seconds_left(db: Transaction, holder: str) -> float:
    """How long the holder's lease lasts unless it is renewed. 0 if it has run out."""
    query = f"SELECT extract(epoch FROM {_END} - clock_timestamp()) FROM leases WHERE holder = ?"
    found = db.execute(query, (holder,)).fetchall()
    return max(0.0, float(found[0][0])) if found else 0


class Lease:
    """This process's row in `leases`, which it renews for as long as it lives.

    It has a thread and a connection of its own, so that a busy process does not look dead.
    """

    def __init__(self, address: Address) -> None:
        self.name = os.urandom(8).hex()
        self.unreleased: list[Claim] = []
        """Claims whose release met an outage. The next renewal releases them."""
        self._seconds = address.lease
        self._pool = ConnectionPool(address)
        self._renewed: float | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def keep(self) -> None:
        """Start it, or renew it at once if an outage or a pause has let it run low."""
        if self._renewed is None or time.monotonic() - self._renewed > self._seconds * 0.75:
            self._renew()

    def _renew(self) -> None:
        def write(db: Transaction) -> None:
            db.execute(_RENEW, (self.name, self._seconds))
            if first:
                db.execute(_TIDY, ())
            for claim in over:
                db.execute(RELEASE, (*claim, self.name))

        with self._lock:
            first = self._renewed is None
            over = list(self.unreleased)
            now = time.monotonic()
            self._pool.run(write)
            self._renewed = now
            del self.unreleased[: len(over)]
            if first:
                start_daemon("norma-lease", self._go_on)

    def _go_on(self) -> None:
        while not self._closed.wait(self._seconds / 5):
            with contextlib.suppress(psycopg.Error):
                self._renew()
        self._pool.close()

    def close(self) -> None:
        """Stop renewing and delete the row, so that others need not wait for it to run out."""
        self._closed.set()
        with self._lock, contextlib.suppress(psycopg.Error):
            if self._renewed is not None:
                query = "DELETE FROM leases WHERE holder = ?"
                self._pool.run(lambda db: db.execute(query, (self.name,)))
        self._pool.close()
