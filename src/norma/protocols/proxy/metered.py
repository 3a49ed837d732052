"""A run that pays for a program's requests, and what has become of them."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...budgets.bounds import Bound
from ...core.failures import Failure, OverBudget
from ...core.messages import Usage
from ...core.money import Money
from ...core.text import one_line
from ...gateway.expense import Expense
from ...gateway.gateway import Gateway
from ...models.billing import Bill
from .refusals import Overrun, ReplyCut
from .stored import StoredThings

T = TypeVar("T")

BY = "proxy"
"""What the journal says that a program's asks are for."""

_MOST_KEPT = 20
_BEHIND_A_BATCH = 5
"""Seconds for which an ask waits for money while a batch, which may take a day, holds some."""


@dataclass(eq=False)
class MeteredRun:
    """A run whose budget the proxy draws on. All its money is held and settled through here."""

    gateway: Gateway
    on_spent: Callable[[], object] = lambda: None
    """Told when an ask is refused for lack of money, or a reply bills more than was held."""
    stored: StoredThings = field(default_factory=StoredThings)
    check_model: Callable[[str], object] = lambda model: None
    """Raises for a model that may not be used."""
    passed: int = 0
    refusals: dict[str, Failure] = field(default_factory=dict)
    """The first few that differ, and the latest."""
    remarks: dict[str, None] = field(default_factory=dict)
    """What the user should know of requests that passed."""
    over_budget: OverBudget | None = None
    overrun: Overrun | None = None
    cut: ReplyCut | None = None
    blocked: Failure | None = None
    """What stopped the latest ask that had tools, which is how an agent does its main work."""
    requests: set[asyncio.Task[Any]] = field(default_factory=set)
    batches: set[asyncio.Task[Any]] = field(default_factory=set)
    """Each waits for a batch to end, and holds its money until then."""
    _settling: set[asyncio.Task[Any]] = field(default_factory=set)

    @property
    def short_of_money(self) -> OverBudget | None:
        """Why the program did not get all that it asked for, if money was the reason."""
        return self.overrun or self.over_budget or self.cut

    def refuse(self, failure: Failure) -> None:
        """Note why a request was refused, and call `on_spent` if it was for lack of money."""
        if isinstance(failure, OverBudget):
            self.over_budget = failure
            self.on_spent()
            return
        if len(self.refusals) >= _MOST_KEPT:
            self.refusals.popitem()
        self.refusals[str(failure)] = failure

    def remark(self, line: str) -> None:
        """Keep a line for the user, once."""
        if len(self.remarks) < _MOST_KEPT:
            self.remarks[one_line(line, 400)] = None

    def note_cut(self, model: str, tokens: int) -> None:
        """Note that a reply ended at an output limit which the money had lowered."""
        self.cut = ReplyCut(*self._cap(), model, tokens)

    async def hold(self, name: str, bound: Bound) -> Expense:
        """Hold money for a request. Raises `OverBudget` if it does not fit, or after an overrun."""
        if self.overrun is None:
            expense = await self._open(name, bound)
            if self.overrun is None:
                self.passed += 1
                return expense
            await self.settle(expense, bound, Bill(0), error="it was not sent")
        raise self.overrun.with_traceback(None)

    def check_bill(self, expense: Expense, bound: Bound, bill: Bill) -> None:
        """Stop all further requests if this is more than was held."""
        held = bound.worst.cost(expense.limit)
        if bill.cost is not None and bill.cost > held and self.overrun is None:
            self.overrun = Overrun(*self._cap(), expense.name, held=held, billed=bill.cost)
            self.on_spent()

    async def settle(
        self,
        expense: Expense,
        bound: Bound,
        bill: Bill,
        *,
        usage: Usage | None = None,
        error: str | None = None,
    ) -> None:
        """Charge a bill. That goes on if this task is cancelled, as when the program hangs up."""
        self.check_bill(expense, bound, bill)
        await asyncio.shield(self.finish(expense.settle(bill, usage=usage, error=error)))

    def finish(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work that the run must wait for before it ends."""
        return start(work, self._settling)

    async def close(self, patience: float) -> None:
        """Give requests in flight so many seconds, then end them. On return, all is settled."""
        try:
            if self.requests and patience:
                await asyncio.wait(self.requests, timeout=patience)
        finally:
            for tasks in (self.requests, self.batches):
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(*self._settling, return_exceptions=True)

    async def _open(self, name: str, bound: Bound) -> Expense:
        if not self.batches:
            return await Expense.open(self.gateway, name, bound, by=BY)
        try:
            async with asyncio.timeout(_BEHIND_A_BATCH):
                return await Expense.open(self.gateway, name, bound._replace(wanted=0), by=BY)
        except TimeoutError:
            funds = self.gateway.scope.funds
            needed = Money(bound.worst.cost(bound.least))
            free = Money(funds.free if funds else None)
            because = "a batch that has not ended holds the rest"
            raise OverBudget(*self._cap(), needed, free, because=because) from None

    def _cap(self) -> tuple[str, Money]:
        scope = self.gateway.scope
        if scope.tightest.limit is None and scope.accounts:
            return f"the budget {scope.accounts[0].name}", Money(None)
        return scope.tightest.name, scope.tightest.limit or Money(None)


def start(work: Coroutine[Any, Any, T], tasks: set[asyncio.Task[Any]]) -> asyncio.Task[T]:
    """Start a task, which is among `tasks` until it ends."""
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task
