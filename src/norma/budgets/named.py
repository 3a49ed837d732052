"""Drawing on named budgets, which every process that shares their database shares."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import random
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

from ..core.failures import Failure, JournalError, SetupError
from ..core.limits import EACH_OWNER, OWN, Account
from ..journal import erasing
from ..journal.cancels import to_the_end
from ..journal.database import Database, Transaction
from ..journal.opening import open_journal, usual_place
from ..journal.store import Journal
from ..system.deadlines import in_time
from . import accounts
from .accounts import HoldDecision, Settlement, Want
from .alerts import BudgetState, DueAlert, tell
from .budget import PLACES, place_of
from .ledger import Funds, Scope

_MOST_PAUSE = 0.05
_REAP_EVERY = 1.0
_RETRY_SECONDS = 1.0
_BATCH = 100
"""SQLite works on the event loop, so this bounds the time for which a transaction keeps it."""
_FREE = Settlement(0, confirmed=True, in_doubt=True)
_NAME = "the journal of the named budgets"


@dataclass
class _Local:
    """What this process keeps about one database."""

    owed: dict[str, Settlement] = field(default_factory=dict)
    """Settlements that are not written yet."""
    reaped: float = 0
    queues: weakref.WeakValueDictionary[object, asyncio.Lock] = field(
        default_factory=weakref.WeakValueDictionary
    )
    batchers: weakref.WeakValueDictionary[object, _Batcher] = field(
        default_factory=weakref.WeakValueDictionary
    )


@dataclass(eq=False)
class _Request:
    want: Want
    id: str = ""
    outcome: HoldDecision = None


class _Batcher:
    """One event loop's dealings with one database, a transaction at a time.

    Whoever's turn it is writes for all who wait, so the busier a budget, the less each ask costs.
    """

    def __init__(self, base: Database, local: _Local) -> None:
        self._base = base
        self._owed = local.owed
        self._waiting: dict[_Request, None] = {}
        self._turn = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None
        self._due: list[DueAlert] = []

    async def give_alerts(self) -> None:
        """Give those that its transactions have found due."""
        due, self._due = self._due, []
        await tell(due)

    async def take(self, request: _Request) -> None:
        self._waiting[request] = None
        try:
            await asyncio.sleep(0)  # For others to join in.
            async with self._turn:
                while request in self._waiting:
                    await self._write()
        except BaseException:
            self._waiting.pop(request, None)
            if request.id:  # It may have been written all the same.
                await to_the_end(self._give_back(request.id))
            raise

    async def _give_back(self, id: str) -> None:
        with contextlib.suppress(JournalError):
            async with in_time(_NAME), self._turn:  # Not while it is still being taken.
                pass
        await self.settle(id, _FREE)

    async def settle(self, id: str, charge: Settlement) -> None:
        """If the database is away, the money stays held until it is back."""
        self._owed[id] = charge
        try:
            await self._pay(id)
        except asyncio.CancelledError:
            await self._pay(id)
            raise
        finally:
            if id in self._owed and (self._retrying is None or self._retrying.done()):
                self._retrying = asyncio.create_task(self._retry())

    async def _pay(self, id: str) -> None:
        with contextlib.suppress(JournalError):
            async with in_time(_NAME), self._turn:
                while id in self._owed:
                    await self._write()

    async def _retry(self) -> None:
        while owed := list(self._owed):
            await asyncio.sleep(_RETRY_SECONDS)
            await self._pay(owed[-1])
            await self.give_alerts()

    async def _write(self) -> None:
        charges = dict(list(self._owed.items())[:_BATCH])
        requests = list(itertools.islice(self._waiting, _BATCH))
        for request in requests:
            request.id = accounts.LASTING * request.want.lasts + os.urandom(12).hex()
        wants = {request.id: request.want for request in requests}
        with self._giving_back(wants):
            outcomes, due = await self._base.transact_briefly(
                lambda db: accounts.post(self._base, db, charges, wants, int(time.time())),
                must_last=bool(wants),  # A settlement that is lost leaves its hold, which is safe.
            )
        self._due += due
        for id in charges:
            self._owed.pop(id, None)
        for request, outcome in zip(requests, outcomes, strict=True):
            request.outcome = outcome
            self._waiting.pop(request, None)

    @contextlib.contextmanager
    def _giving_back(self, wants: dict[str, Want]) -> Iterator[None]:
        """A transaction that fails may have been written all the same."""
        try:
            yield
        except BaseException:
            self._owed.update(dict.fromkeys(wants, _FREE))
            raise


_locals: weakref.WeakKeyDictionary[Database, _Local] = weakref.WeakKeyDictionary()
_opened: dict[str, Journal] = {}


def database_of(journal: Journal | None, account: Account | None = None) -> Database:
    """The one that the budget names; else this journal, if it is stored; else the user's."""
    if account is not None and account.place:
        if account.place not in PLACES and account.place != place_of(usual_place()):
            raise SetupError(f"pass the Budget named {account.name} again, to say where it is kept")
        journal = _open(PLACES[account.place])
    elif journal is None or not journal.stored:
        journal = _open(usual_place())
    if not journal.stored:
        raise SetupError("a named budget needs a journal that is stored: name a file or a database")
    return cast(Database, journal)


def homes(journal: Journal, named: Sequence[Account]) -> list[Database]:
    """Where the runs of a journal keep their named budgets, and where these ones are."""
    found = [database_of(journal, account) for account in named]
    if journal.stored or Path(usual_place()).exists():
        found.append(database_of(journal))
    return list(dict.fromkeys(found))


def _open(place: str) -> Journal:
    """It is kept, so that a file that is deleted stops its budgets, and does not refill them."""
    if place not in _opened:
        _opened[place] = open_journal(place)
    return _opened[place]


def _shared_database(scope: Scope) -> Database:
    """One transaction holds money in all of a scope's budgets. Norma's own follow the user's."""
    placed = any(each.place for each in scope.accounts)
    found = {
        database_of(scope.home_of(each), each): each.name
        for each in scope.accounts
        if not (placed and each.name.startswith(OWN) and not each.place)
    }
    if len(found) > 1:
        raise SetupError(
            f"the budgets {' and '.join(found.values())} are in different journals: give them "
            "the same journal="
        )
    return next(iter(found))


class NamedHold:
    """One ask's money in its named budgets. With an `id`, it is one that was taken earlier."""

    def __init__(self, scope: Scope, id: str = "") -> None:
        for account in scope.accounts:
            if account.lacks_owner:
                raise SetupError(
                    f"the budget {account.name} needs an owner to put in place of {EACH_OWNER}: "
                    "give it as budget= to an agent or a run, in agent.session(id, owner=...)"
                )
        self._wanted = scope.accounts
        self._alerts = scope.alerts
        self._base = _shared_database(scope)
        self._local = _locals.get(self._base) or _locals.setdefault(self._base, _Local())
        batchers = self._local.batchers
        loop = asyncio.get_running_loop()
        self._batcher = batchers.get(loop) or batchers.setdefault(
            loop, _Batcher(self._base, self._local)
        )
        self.id = id

    def queue(self) -> asyncio.Lock:
        """The lock to hold while waiting for money.

        Asks of one event loop that want the same budgets take turns, so only one polls.
        """
        key = (asyncio.get_running_loop(), *self._wanted)
        return self._local.queues.setdefault(key, asyncio.Lock())

    async def take(self, size: Callable[[Funds], int], *, lasts: bool) -> accounts.Granted | None:
        """Hold as much as `size` asks for, or give None if it must wait for holds in flight.

        Raises:
            OverBudget: A budget has too little left, however those end.
            SetupError: A budget does not exist, or was set with another period.
        """
        request = _Request(Want(self._wanted, size, self._alerts, lasts))
        await self._batcher.take(request)
        if isinstance(request.outcome, Failure):
            await self._batcher.give_alerts()
            raise request.outcome
        self.id = request.id
        return request.outcome

    async def pause(self, tries: int) -> None:
        """Wait a little for holds in flight, which are not in flight if their process is dead."""
        if time.monotonic() - self._local.reaped > _REAP_EVERY:
            self._local.reaped = time.monotonic()
            await reap(self._base)
        longest = min(_MOST_PAUSE, 0.001 * 2 ** min(tries, 9))
        await asyncio.sleep(random.uniform(0.5, 1) * longest)

    async def settle(self, cost: int | None, confirmed: bool) -> None:
        """Charge the cost in place of the hold. If the database is away, that is tried again."""
        await self._batcher.settle(self.id, Settlement(cost, confirmed, alerts=self._alerts))
        await self._batcher.give_alerts()


async def states(base: Database, under: str = "", owner: str | None = None) -> list[BudgetState]:
    """Where budgets stand: all, or one and those below it. With an `owner`, only theirs."""

    def read(db: Transaction) -> list[accounts.AccountRow]:
        return accounts.listed(db, under, sys.maxsize, int(time.time()), owner)

    rows = await base.look(read)
    if any(row.held for row in rows):
        await reap(base)
        rows = await base.look(read)
    return [row.state() for row in rows]


async def erase_owner(journal: Journal, owner: str, bases: Sequence[Database]) -> int:
    """Erase an owner from a journal, and their budgets from these databases. Count the sessions.

    Raises:
        SessionBusy: One of their sessions is in a run. Nothing is erased.
    """
    count = await erasing.erase_owner(journal, owner)
    for base in bases:
        await reap(base)  # A dead process's hold has the budget's name in it.
        await base.transact(partial(accounts.erase, owner=owner))
    for each in dict.fromkeys([journal, *bases]):
        await cast(Journal, each).scrub()
    return count


async def reap(base: Database) -> None:
    """Turn the holds of dead processes into "up to" charges."""
    orphans = await base.transact(partial(accounts.orphans, base, now=int(time.time())))
    for start in range(0, len(orphans), _BATCH):
        charges = dict.fromkeys(orphans[start : start + _BATCH], Settlement(None, confirmed=False))
        now = int(time.time())
        await base.transact(partial(accounts.post, base, charges=charges, wants={}, now=now))
