"""The scope of a `budget` form: money in the SDK's ledger, and a deadline in milliseconds."""

from __future__ import annotations

import math

from ..budgets.ledger import Hold, Scope
from ..core import money
from ..core.failures import OverBudget
from ..core.limits import Limits
from .problems import checked_error
from .shapes import failed

MAX_CAPS = 1000


class Budget:
    __slots__ = ("caps", "deadline", "scope")

    def __init__(self, scope: Scope, deadline: float, caps: tuple[Scope, ...] = ()) -> None:
        self.scope, self.deadline = scope, deadline
        self.caps = caps or (() if scope.limit is None else (scope,))

    def within(self, cost: float, time: float, now: int) -> Budget:
        deadline = min(self.deadline, now + max(0, time))
        unspent = self.scope.unspent
        # A cap that is no tighter than what is left can never be the one that binds.
        if cost >= (math.inf if unspent is None else unspent):
            return Budget(self.scope, deadline, self.caps)
        if len(self.caps) == MAX_CAPS:
            raise checked_error(f"over {MAX_CAPS:,} ever tighter cost limits are open at once")
        scope = Scope("the budget", Limits(max(0, int(cost))), now, (self.scope,))
        return Budget(scope, deadline, (scope, *self.caps))

    @property
    def available(self) -> float:
        room = [
            (cap.limits.cost or 0) - (cap.spent.micros or 0) - (cap.held.micros or 0)
            for cap in self.caps
        ]
        unspent = self.scope.unspent
        return max(0, min([math.inf if unspent is None else unspent, *room]))

    def hold(self, amount: int, now: int) -> Hold:
        """Fails `OverBudget` at once where the SDK would wait for siblings."""
        try:
            hold = self.scope.hold(lambda _: amount, now)
            if hold.granted:
                return hold
            hold.release()
        except OverBudget:
            pass
        needed, left = money.Money(amount), money.Money(int(self.available))
        raise failed("OverBudget", detail=f"it could cost {needed}, and {left} is available")
