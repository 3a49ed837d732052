"""The named budgets that jobs draw on. A job that one of them stops waits for its money."""

import time
from collections.abc import Sequence

from ..budgets import accounts
from ..budgets.ledger import Scope
from ..budgets.named import NamedHold, database_of
from ..core.failures import OverBudget
from ..core.limits import OWN, Account, Limits
from ..journal.store import Journal
from .jobs import Shortfall


async def check_budgets(journal: Journal, budgets: Sequence[Account]) -> None:
    """Hold nothing in each named budget, which stores a limit that the program gives for it.

    Raises:
        SetupError: One of them does not exist, or was set with another period.
    """
    for budget in budgets:
        if budget.lacks_owner:
            continue
        scope = Scope(budget.name, Limits(accounts=(budget,)), time.monotonic())
        scope.move_in(journal)
        hold = NamedHold(scope)
        await hold.take(lambda funds: 0, lasts=False)
        await hold.settle(0, confirmed=True)


async def _row(journal: Journal, budget: Account) -> accounts.AccountRow | None:
    now = int(time.time())
    base = database_of(journal, budget)
    rows = await base.look(lambda db: accounts.listed(db, budget.name, 1, now))
    return next((row for row in rows if row.name == budget.name), None)


async def unspent(journal: Journal, budget: Account) -> int | None:
    """The micro-dollars that a named budget has left in this period, or None if it is not set."""
    row = await _row(journal, budget)
    return None if row is None else row.cost - row.spent


async def shortfall(
    journal: Journal, budgets: Sequence[Account], failure: OverBudget
) -> Shortfall | None:
    """Which of a run's named budgets ended it so, if one did, and what that must have to go on."""
    needed = failure.needed.micros or 0
    for given in budgets:
        if given.name.startswith(OWN):
            continue
        for name in given.drawn_on:
            budget = Account(name, place=given.place)
            row = await _row(journal, budget)
            if row is None:
                continue
            left = row.cost - row.spent
            declared = given.cost if name == given.name else None
            if declared is not None and declared < min(row.cost, row.spent + needed):
                return Shortfall(budget, max(needed, left + 1))  # The program keeps to less.
            if left < needed or failure.scope == f"the budget {name}":
                return Shortfall(budget, max(needed, 1))
    return None
