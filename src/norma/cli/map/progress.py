"""How far `norma map` is, on standard error: a bar in a terminal, or else a line now and then."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ...agent.batches import Totals
from ...core.money import Money
from ...core.text import printable

_LOG_EVERY = 30
"""Seconds."""


def dollars(amount: Money) -> str:
    """An amount in cents, unless it is too small for that."""
    if amount.known and amount >= 0.1:
        return f"${amount:,.2f}"
    return str(amount)


class RowProgress:
    """Shows the rows, the spend and the projected total. Use it with `with`.

    Args:
        rows: How many the input has.
        answered: How many of them the output had before this start.
    """

    def __init__(self, rows: int, answered: int) -> None:
        self._rows = rows
        self._answered = answered
        self.totals = Totals()
        """The latest that it was shown."""
        self._failures = 0
        self._console = Console(stderr=True)
        self._bar = Progress(
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
        )
        self._task = self._bar.add_task(self._line(), total=rows, completed=answered)
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bar.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()
        self.say(self._line())

    def say(self, text: str) -> None:
        """Print a line above the bar, as plain text."""
        self._console.out(printable(text), highlight=False)

    def fail(self, row: int, error: object) -> None:
        """Report a row's own failure. One that the whole batch's limit kept back is not such."""
        self._failures += 1
        self.say(f"row {row}: {error}")

    def show(self, totals: Totals) -> None:
        """Take the totals after one more row."""
        self.totals = totals
        if self._console.is_interactive:
            ended = self._answered + totals.done + totals.failed
            self._bar.update(self._task, completed=ended, description=self._line())
        elif time.monotonic() - self._logged >= _LOG_EVERY:
            self._logged = time.monotonic()
            self.say(self._line())

    def _line(self) -> str:
        totals = self.totals
        parts = [f"{self._answered + totals.done:,}/{self._rows:,} rows"]
        if self._failures:
            parts.append(f"{self._failures:,} failed")
        ended = totals.done + totals.failed
        if ended and totals.cost.known:
            spent = dollars(totals.cost - totals.unconfirmed)
            if totals.unconfirmed:
                spent += f" + up to {dollars(totals.unconfirmed)}"
            parts.append(f"{spent} spent")
        if totals.projected.known and ended != totals.size:
            parts.append(f"about {dollars(totals.projected)} in all")
        return ", ".join(parts)
