"""Fitting an ask's output limit to the money, and waiting for that money."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, NamedTuple

from ..core.failures import SetupError
from ..core.limits import Account
from ..core.messages import Usage
from ..core.money import MICRO
from ..system.threads import wake_from_anywhere
from .ledger import Funds, Hold, Scope
from .prices import Worst

if TYPE_CHECKING:
    from .lending import Loan
    from .named import NamedHold

FLOOR = 1024
"""Tokens of answer below which money never lowers an output limit."""
_USUAL_OUTPUT = 8192
_REMEMBERED = 10_000

_last_unspent: dict[tuple[Account, ...], int] = {}


class Bound(NamedTuple):
    """An ask's worst case. The output limit lies between `least` and `most`, by the money left."""

    worst: Worst
    least: int
    most: int
    takes_all: bool = False
    """Whether it asks for all that is left, and waits for that, as after a reply that was cut."""
    lasts: bool = False
    """Whether its work goes on if this process stops, so that another may settle it."""
    wanted: int = 0
    """An output limit that it waits for, or else for all that is left. It cannot be asked again."""

    @classmethod
    def fixed(cls, amount: int) -> Bound:
        """For what costs so many micro-dollars at most, and has no output."""
        return cls(Worst(amount * MICRO, 0), 0, 0)

    def output(self, funds: Funds | None) -> int:
        """The output limit that the money allows.

        An ask that is alone takes most of it, and leaves the rest for a retry or a latecomer.
        Asks that run together take even shares, and none over half of what is free. One that
        finds too little of its share free waits, since a reply that is cut is paid for twice.
        """
        if funds is None:
            return self.most
        prompt = self.worst.cost(0)
        least = self.least
        if self.takes_all:
            room = funds.unspent - prompt
        elif funds.share == funds.unspent:
            room = min(funds.free * 3 // 4, (funds.free - prompt) * 7 // 8)
        else:
            room = min(funds.share, funds.free // 2) - prompt
            worth_waiting_for = self.worst.buys(funds.share // 3 - prompt)
            least = max(least, int(min(worth_waiting_for, _USUAL_OUTPUT)))
        if self.wanted:
            least = max(least, int(min(self.wanted, self.worst.buys(funds.unspent - prompt))))
        return int(min(self.most, max(least, self.worst.buys(room))))

    def cost(self, funds: Funds | None) -> int:
        """What to hold."""
        return self.worst.cost(self.output(funds))


NOTHING = Bound.fixed(0)
"""For what is free, or of unknown price."""


class Reservation:
    """An ask's money: in this process's scopes, in named budgets, and in borrowed scopes."""

    def __init__(self, bound: Bound, hold: Hold, named: NamedHold | None = None) -> None:
        self._worst = bound.worst
        self._hold = hold
        self._named = named
        self._loans: list[Loan] = []
        self.limit = bound.output(hold.funds)
        """The output limit that it pays for."""

    @property
    def amount(self) -> int:
        """Micro-dollars."""
        return self._worst.cost(self.limit)

    @property
    def named_id(self) -> str | None:
        """What its hold in named budgets is stored under, if it has one."""
        return None if self._named is None else self._named.id

    async def leave_open(self) -> None:
        """Charge all of it as a worst case, which named budgets can still replace with the cost."""
        named, self._named = self._named, None
        await self.settle(self.amount, confirmed=False)
        if named is not None:
            await named.settle(None, confirmed=False)

    async def borrow(self, scope: Scope, bound: Bound, id: str, name: str) -> None:
        """Hold the same in the scopes of other processes, or less if they have less."""
        from .lending import Loan

        try:
            for lender, ids in scope.loans.items():
                bound = bound._replace(most=self.limit)
                self._loans.append(await Loan.take(lender, ids, bound, id, name))
                self.limit = self._loans[-1].limit
        except BaseException as error:
            # Work may outlive a run that has no cap, in a process as in a thread.
            if scope.is_bound_elsewhere or not isinstance(error, SetupError):
                await self.settle(0)
                raise

    async def settle(
        self, cost: int | None, *, confirmed: bool = True, usage: Usage | None = None
    ) -> None:
        """Charge the true cost; 0 gives the money back. Harmless once settled."""
        self._hold.settle(cost, confirmed=confirmed)
        while self._loans:
            self._loans.pop().settle(cost, confirmed=confirmed, usage=usage)
        named, self._named = self._named, None
        if named is not None:
            await named.settle(cost, confirmed)


def likely_unspent(scope: Scope) -> int | None:
    """What is left, going by the last ask for named budgets. If there was none, it may be 0."""
    if not scope.accounts:
        return 0 if scope.capped and scope.loans else scope.unspent
    named = _last_unspent.get(scope.accounts, 0)
    return named if scope.unspent is None else min(named, scope.unspent)


async def reserve(scope: Scope, bound: Bound, id: str = "", name: str = "") -> Reservation:
    """Hold an ask's money. The caller's deadline bounds the wait, by cancelling it.

    `id` and `name` are those that the ask is recorded under, for any process that lends a scope.
    """
    reservation = await _reserve_here(scope, bound)
    if scope.loans:
        await reservation.borrow(scope, bound, id, name)
    return reservation


async def _reserve_here(scope: Scope, bound: Bound) -> Reservation:
    unspent = likely_unspent(scope)
    if bound.least < bound.most and unspent is not None and unspent < 8 * bound.cost(None):
        await asyncio.sleep(0)  # Runs that were started together with this one get their share.
    if not scope.accounts:
        return Reservation(bound, await _hold(scope, bound))
    from .named import NamedHold

    named = NamedHold(scope)
    queue = named.queue()
    if not queue.locked():
        reservation = await _both(scope, bound, named)
        if reservation is not None:
            return reservation
    async with queue:
        tries = 0
        while True:
            reservation = await _both(scope, bound, named)
            if reservation is not None:
                return reservation
            tries += 1
            await named.pause(tries)


async def _both(scope: Scope, bound: Bound, named: NamedHold) -> Reservation | None:
    """Held here and in the database, or in neither."""
    hold = await _hold(scope, bound)

    try:
        granted = await named.take(
            lambda funds: bound.cost(funds.within(hold.funds)), lasts=bound.lasts
        )
    except BaseException:
        _last_unspent.pop(scope.accounts, None)
        hold.release()
        raise
    if granted is None:
        hold.release()
        return None
    if len(_last_unspent) > _REMEMBERED:
        _last_unspent.clear()
    _last_unspent[scope.accounts] = granted.funds.unspent
    hold.shrink(granted.amount, granted.funds.within(hold.funds))
    return Reservation(bound, hold, named)


async def _hold(scope: Scope, bound: Bound) -> Hold:
    hold = scope.hold(bound.cost, time.monotonic())
    if hold.granted:
        return hold
    decided: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    hold.when_decided(lambda: wake_from_anywhere(decided))
    try:
        await decided
    except BaseException:
        hold.release()
        raise
    if hold.refusal is not None:
        raise hold.refusal
    return hold
