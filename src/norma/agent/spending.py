"""`spend`: a paid thing of the user's own, under the same caps as an ask."""

from contextlib import AsyncExitStack, ExitStack
from decimal import Decimal
from typing import Any

from ..budgets.bounds import Bound
from ..budgets.budget import Budget
from ..budgets.ledger import Scope
from ..core.failures import OverBudget, SetupError
from ..core.money import Money
from ..core.text import clean
from ..gateway.expense import Expense
from ..models.billing import Bill
from ..system.threads import run_blocking
from .harness import Harness
from .run.active import ActiveRun
from .run.request import RunRequest

Dollars = Money | str | float | Decimal


class Charge:
    """What one paid thing came to. Until it is settled, that is the most that it could."""

    def __init__(self, at_most: int) -> None:
        self.bill = Bill(at_most, confirmed=False)
        self.is_closed = False

    def settle(self, cost: Dollars) -> None:
        """Give the true cost in dollars: 0 if it was free. What further calls give is added.

        Raises:
            SetupError: It is not an amount, or the block has ended.
        """
        if self.is_closed:
            raise SetupError("this charge has been counted: settle it inside its `spend` block")
        so_far = self.bill.cost if self.bill.confirmed else 0
        self.bill = Bill((so_far or 0) + _micros(cost))


class Spending:
    """One paid thing. Enter it once: with `async with`, or with `with` in blocking code."""

    def __init__(self, name: str, at_most: int, budget: Budget | Scope | None) -> None:
        self._name = name
        self._at_most = at_most
        harness = Harness(name, budget=budget)
        request = RunRequest(scope_name=f"{name}'s budget")
        self._run = ActiveRun(harness, harness.journal.new_id(), request)
        self._held = AsyncExitStack()
        self._block = ExitStack()

    async def __aenter__(self) -> Charge:
        charge, expense = await self._hold()
        self._held.enter_context(expense.surrounding())
        await self._held.enter_async_context(self._run.until_the_deadline())
        return charge

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._held.__aexit__(*exc_info)

    def __enter__(self) -> Charge:
        charge, expense = run_blocking(self._hold())
        self._block.enter_context(expense.surrounding())
        return charge

    def __exit__(self, *exc_info: object) -> None:
        self._block.close()
        run_blocking(self._held.aclose())

    async def _hold(self) -> tuple[Charge, Expense]:
        name = self._name
        charge = Charge(self._at_most)

        async def count(expense: Expense) -> None:
            charge.is_closed = True
            await expense.settle(charge.bill)

        async with AsyncExitStack() as held:
            gateway = await held.enter_async_context(self._run.unrecorded())
            async with self._run.until_the_deadline():
                try:
                    expense = await Expense.open(gateway, name, Bound.fixed(self._at_most), by=name)
                except OverBudget as over:
                    raise over.explained(f"that is the most that {name} can cost") from None
                held.push_async_callback(count, expense)
            self._held = held.pop_all()
        return charge, expense


def spend(name: str, *, at_most: Dollars, budget: Budget | Scope | None = None) -> Spending:
    """Hold money for a block that pays for something, such as a request to a paid API.

    ```python
    async with spend("geocoding", at_most="$0.01") as charge:
        place = await geocode(address)
        charge.settle("$0.004")
    ```

    It counts against every budget around it, and in a tool or a hook is part of the run's cost and
    journal. A block that ends unsettled, or raises first, counts as "up to" `at_most`.

    `norma cost --by model` lists it by its name. In a tool, the model is told of an `OverBudget` as
    of any other error. Blocking code writes `with spend(...)`. The money is held until the block
    ends, so an ask inside the block waits at most 10 seconds for room.

    Args:
        name: What reports call it.
        at_most: The most that it can cost, in dollars.
        budget: A further budget to draw on.

    Raises:
        OverBudget: `at_most` does not fit under a cap. The block did not start.
        PastDeadline: A time limit stopped the block, which it can only if that is async.
    """
    if not isinstance(name, str) or not name.strip():
        raise SetupError('name what is paid for, as in spend("geocoding", at_most="$0.01")')
    return Spending(clean(name), _micros(at_most), budget)


def _micros(amount: Dollars) -> int:
    micros = Money.parse(amount, round_up=True).micros
    if micros is None or micros < 0:
        raise SetupError(f"{amount} is not an amount that can be spent: give dollars, such as 0.01")
    return micros
