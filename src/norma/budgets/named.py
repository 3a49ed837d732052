"""Drawing on named budgets, which every process that shares their database shares."""

from __future__ import annotations

import asyncio
import contextlib
import os
import random
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..core.failures import JournalError, SetupError
from ..core.limits import Account
from ..journal.database import Database
from ..journal.store import Journal, open_journal, usual_place
from . import accounts
from .budget import PLACES

_MOST_PAUSE = 0.05
_REAP_EVERY = 1.0


@dataclass
class _Local:
    """What this process keeps about one database."""

    owed: dict[str, tuple[int | None, bool]] = field(default_factory=dict)
    """Settlements that could not be written yet."""
    reaped: float = 0
    queues: weakref.WeakValueDictionary[object, asyncio.Lock] = field(
        default_factory=weakref.WeakValueDictionary
    )


_locals: weakref.WeakKeyDictionary[Database, _Local] = weakref.WeakKeyDictionary()
_opened: dict[str, Journal] = {}


def database_of(wanted: Sequence[Account], journal: Journal | None) -> Database:
    """The one that the budgets name; else the run's journal, if it is stored; else the user's."""
    places = {account.place for account in wanted} - {""}
    if len(places) > 1:
        raise SetupError("these named budgets are in different journals: keep them in one")
    if not places and hasattr(journal, "transact"):
        found: object = journal
    elif (place := PLACES.get(places.pop()) if places else usual_place()) is None:
        raise SetupError(f"pass the Budget named {wanted[0].name} again, to say where it is kept")
    else:
        found = _opened[place] = open_journal(place)  # Kept, so that it stays open.
    if not hasattr(found, "transact"):
        raise SetupError("a named budget needs a journal that is stored: name a file or a database")
    return found  # type: ignore[return-value]


class NamedHold:
    """One ask's money in its named budgets."""

    def __init__(self, wanted: Sequence[Account], journal: Journal | None) -> None:
        self._wanted, self._base = wanted, database_of(wanted, journal)
        self._local = _locals.get(self._base) or _locals.setdefault(self._base, _Local())
        self._id = os.urandom(12).hex()

    def queue(self) -> asyncio.Lock:
        """Asks of one event loop that want the same budgets take turns, so only one polls."""
        key = (asyncio.get_running_loop(), *self._wanted)
        return self._local.queues.setdefault(key, asyncio.Lock())

    async def take(self, size: Callable[[int], int]) -> accounts.Granted | None:
        base = self._base
        for id, (cost, confirmed) in list(self._local.owed.items()):
            await self._write(id, cost, confirmed)
        try:
            return await base.transact(
                lambda db: accounts.take(base, db, self._id, self._wanted, size, int(time.time()))
            )
        except (asyncio.CancelledError, JournalError):
            self._local.owed[self._id] = 0, True  # It may have been written all the same.
            raise

    async def pause(self, tries: int) -> None:
        """Wait a little for holds in flight, which are not in flight if their process is dead."""
        if time.monotonic() - self._local.reaped > _REAP_EVERY:
            self._local.reaped = time.monotonic()
            await reap(self._base)
        await asyncio.sleep(random.uniform(0.5, 1) * min(_MOST_PAUSE, 0.001 * 2 ** min(tries, 9)))

    async def settle(self, cost: int | None, confirmed: bool) -> None:
        """If the database is away, the money stays held, and the next ask settles it."""
        self._local.owed[self._id] = cost, confirmed
        with contextlib.suppress(JournalError):
            await self._write(self._id, cost, confirmed)

    async def _write(self, id: str, cost: int | None, confirmed: bool) -> None:
        base = self._base
        await base.transact(
            lambda db: accounts.settle(base, db, id, cost, confirmed, int(time.time()))
        )
        self._local.owed.pop(id, None)


async def reap(base: Database) -> None:
    """Turn the holds of dead processes into "up to" charges."""
    for id in await base.transact(partial(accounts.orphans, base)):
        now = int(time.time())
        await base.transact(
            partial(accounts.settle, base, id=id, cost=None, confirmed=False, now=now)
        )
