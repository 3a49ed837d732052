"""What a batch yields: how each input ended, with the totals so far."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from typing_extensions import TypeVar

from ...core.failures import Failure
from ...core.money import Money
from ...core.result import Result
from ...journal.run_state import Spend

AnswerT = TypeVar("AnswerT", default=Any, covariant=True)


@dataclass(frozen=True)
class Totals:
    """Where a batch stands. The counts are of the items that this start has yielded."""

    done: int = 0
    """Items with an answer, the `earlier` ones among them."""
    earlier: int = 0
    failed: int = 0
    size: int | None = None
    """How many inputs there are, if they have a length."""
    cost: Money = field(default_factory=lambda: Money(0))
    """Of the asks that have ended, in this start and in those whose spend it carries."""
    unconfirmed: Money = field(default_factory=lambda: Money(0))
    """The part of `cost` that is only a worst case, as that of asks that were cut off is."""
    projected: Money = field(default_factory=lambda: Money(None))
    """The `cost` at the end, if the other items cost what those of this start have on average.

    It is unknown without a `size` or a price, and until this start has answered an item.
    """


@dataclass(frozen=True)
class Item(Generic[AnswerT]):
    """How one input of a batch ended: with a `result`, or with an `error`."""

    index: int
    key: object
    input: Any
    result: Result[AnswerT] | None = None
    error: Failure | None = None
    earlier: bool = False
    """Whether it had been finished before this start, and so was not run again."""
    totals: Totals = field(default_factory=Totals, repr=False, compare=False)
    """Where the batch stood once this item had ended."""

    @property
    def output(self) -> AnswerT:
        """The answer. Raises the item's error if it has none."""
        if self.error is not None:
            # The error itself would hold the caller's frame, and so keep the batch from closing.
            raise copy.copy(self.error) from self.error.__cause__
        assert self.result is not None
        return self.result.output


class BatchTally:
    """Keeps the totals of one start.

    Args:
        spend: The batch's own, which grows as its items' asks end.
        size: How many inputs there are, if that is known.
    """

    def __init__(self, spend: Spend, size: int | None) -> None:
        self._carried = Money(spend.settled)
        self._answers_cost = Money(0)
        self._totals = Totals(size=size)

    def counted(self, item: Item, spend: Spend) -> Item:
        """Count an item that has ended, and give it back with the new totals."""
        if item.error is None and item.result is not None and not item.earlier:
            # The worst case of an ask that a crash cut off says nothing of the items to come.
            confirmed = item.result.cost - item.result.unconfirmed
            self._answers_cost += confirmed or item.result.cost
        before = self._totals
        totals = replace(
            before,
            done=before.done + (item.error is None),
            earlier=before.earlier + item.earlier,
            failed=before.failed + (item.error is not None),
            cost=Money(None if spend.unpriced else spend.settled),
            unconfirmed=Money(spend.unconfirmed),
        )
        self._totals = replace(totals, projected=self._projected(totals))
        return replace(item, totals=self._totals)

    def _projected(self, totals: Totals) -> Money:
        if totals.size is None or not totals.cost.known:
            return Money(None)
        left = totals.size - totals.done - totals.failed
        if left <= 0:
            return totals.cost
        answered = totals.done - totals.earlier
        if not answered or self._answers_cost.micros is None:
            return Money(None)
        # Items under way have already paid part of their cost, so `cost` is not the base.
        of_this_start = Money(self._answers_cost.micros * (answered + left) // answered)
        return max(totals.cost, self._carried + of_this_start)
