"""One paid thing: hold its worst case, record the intent, and settle what it came to.

Whatever costs money goes through here, so that it counts against every cap around it and is in
the journal before it happens.
"""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Self

from ..budgets.bounds import Bound, Reservation, reserve
from ..budgets.ledger import Scope
from ..core.events import Spent
from ..core.failures import OverBudget
from ..core.messages import Message, Usage
from ..core.money import Money
from ..journal.cancels import to_the_end
from ..journal.facts import Asked, ReplyEnding, Settled
from ..models.billing import Bill
from ..system.inheritance import inherited
from .gateway import Gateway, ignore

_counter = itertools.count()
_PREFIX = os.urandom(6).hex()

PATIENCE = 10
"""Seconds for which one paid thing inside another waits for money, which that one may hold."""
_around: ContextVar["Expense | None"] = inherited("norma_expense")


class Expense:
    """Money that is held for one thing, until it is settled."""

    def __init__(self, gateway: Gateway, id: str, name: str, hold: Reservation) -> None:
        self._gateway = gateway
        self.id = id
        self._hold = hold
        self.name = name
        self._charged: Bill | None = None
        self.is_surrounding = False
        self.cleared = 0
        """As `Settled.cleared`."""
        self.limit = hold.limit
        """The output limit that the hold pays for."""

    @classmethod
    async def open(
        cls,
        gateway: Gateway,
        name: str,
        bound: Bound,
        *,
        by: str | None,
        priced: bool = True,
        nudge: str | None = None,
        batched: bool = False,
    ) -> Self:
        """Hold the money, waiting for it if need be, and record that.

        Args:
            gateway: That of the run which pays.
            name: The model, or whatever else is paid for.
            bound: What it can cost.
            by: What it is for, unless it is the conversation's next turn.
            priced: False if its price is unknown, which is not the same as free.
            nudge: What a retry adds to the conversation's messages.
            batched: Whether it goes through a provider's batch API.

        Raises:
            OverBudget: It does not fit under a cap. Nothing is held.
        """
        id = f"{_PREFIX}{os.getpid():x}.{next(_counter):x}"
        hold = await _reserve(gateway.scope, bound, id, name)
        expense = cls(gateway, id, name, hold)
        held = hold.amount if priced else None
        named_hold = hold.named_id if batched else None
        asked = Asked(id, name, held, expense.limit, by, nudge, batched, named_hold=named_hold)
        try:
            await gateway.account(asked)
        except BaseException as error:
            await expense.settle(Bill(0), error=type(error).__name__)
            raise
        return expense

    @contextlib.contextmanager
    def surrounding(self) -> Iterator[None]:
        """A block that this is held for. Other paid things in it never wait for ever on it."""
        before = _around.get()
        _around.set(self)
        self.is_surrounding = True
        try:
            yield
        finally:  # In a generator, this may be another context.
            self.is_surrounding = False
            _around.set(before)

    async def charge(self, bill: Bill) -> None:
        """Free the hold ahead of `settle`, which then records this bill."""
        self._charged = bill
        await to_the_end(self._hold.settle(bill.cost, confirmed=bill.confirmed))

    async def leave_open(self) -> None:
        """Charge the whole hold and record nothing, so that a resumed run can still settle it."""
        await to_the_end(self._hold.leave_open())

    async def settle(
        self,
        bill: Bill,
        *,
        usage: Usage | None = None,
        reply: Message | None = None,
        ending: ReplyEnding | None = None,
        error: str | None = None,
    ) -> None:
        """Charge the bill in place of the hold, and record it, even if this task is cancelled."""
        gateway = self._gateway
        bill = self._charged or bill
        fact = Settled(
            self.id,
            bill.cost,
            bill.confirmed,
            usage,
            reply,
            ending,
            error,
            cleared=self.cleared,
            list_cost=bill.list_cost,
        )

        async def book() -> None:
            await self._hold.settle(bill.cost, confirmed=bill.confirmed, usage=usage)
            await gateway.account(fact)

        if gateway.scope.accounts or gateway.writer.journal.remote:
            await to_the_end(book())
        else:
            await book()
        was_sent = usage is not None or bill != Bill(0)
        if was_sent and gateway.emit is not ignore:
            spend = gateway.state.run.spend
            gateway.emit(Spent(spend.usage, spend.cost, spend.up_to))


async def _reserve(scope: Scope, bound: Bound, id: str, name: str) -> Reservation:
    around = _around.get()
    if around is None or not around.is_surrounding:
        return await reserve(scope, bound, id, name)
    try:
        async with asyncio.timeout(PATIENCE):
            return await reserve(scope, bound, id, name)
    except TimeoutError:
        tightest = scope.tightest
        free = scope.funds.free if scope.funds else 0
        needed = Money(bound.worst.cost(bound.least))
        because = f"it is inside the block that holds money for {around.name}"
        limit = tightest.limit or needed
        raise OverBudget(tightest.name, limit, needed, Money(free), because=because) from None
