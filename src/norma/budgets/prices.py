"""What tokens cost. A dollar a million tokens is a micro-dollar a token."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from ..core.failures import SetupError
from ..core.messages import Usage
from ..core.money import MICRO

TOKEN_RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")


class _Rates(NamedTuple):
    """In millionths of a micro-dollar, so that all arithmetic is on whole numbers."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    request: int


@dataclass(frozen=True)
class Price:
    """Dollars a million tokens. A cache rate that is left out is the input rate."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    request: float = 0
    """Dollars for each ask, on top of its tokens."""
    above: dict[int, Price] = field(default_factory=dict)
    """Long-context steps: a prompt of more tokens than the key is billed whole at that price."""
    search: float | None = None
    """Dollars for each web search that the provider runs. Left out, it is the family's fee."""

    def __post_init__(self) -> None:
        self._rates  # noqa: B018 - a bad rate should fail here, not at the first ask.
        _scaled(self.search or 0)

    @cached_property
    def _rates(self) -> _Rates:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        long_write = write if self.cache_write_1h is None else self.cache_write_1h
        *rates, request = map(
            _scaled, (self.input, self.output, read, write, long_write, self.request)
        )
        return _Rates._make((*rates, request * MICRO))

    def cost(self, usage: Usage) -> int:
        """Micro-dollars, rounded up."""
        rates = self._steps(usage.input)[-1]
        fresh = max(0, usage.input - usage.cache_read - usage.cache_write)
        for_tokens = _round_up(
            fresh * rates.input
            + usage.output * rates.output
            + usage.cache_read * rates.cache_read
            + max(0, usage.cache_write - usage.cache_write_1h) * rates.cache_write
            + usage.cache_write_1h * rates.cache_write_1h
            + rates.request
        )
        return for_tokens + self.fees(usage.searches)

    def fees(self, searches: int) -> int:
        """Micro-dollars for so many of the provider's web searches."""
        return searches * _scaled(self.search or 0) if searches else 0

    def times(self, factor: Decimal) -> Price:
        """This price with every rate for tokens multiplied, as by a regional surcharge."""
        rates = {name: getattr(self, name) for name in TOKEN_RATES}
        dearer = {name: rate and float(Decimal(str(rate)) * factor) for name, rate in rates.items()}
        steps = {start: step.times(factor) for start, step in self.above.items()}
        return Price(**dearer, request=self.request, above=steps, search=self.search)

    def worst(self, input: int, *, for_an_hour: bool = False) -> Worst:
        """The dearest rates that could apply to a prompt of at most `input` tokens.

        That of the one-hour cache is among them only if the request asks `for_an_hour`.
        """
        steps = self._steps(input)
        rates = steps[0] if len(steps) == 1 else _Rates._make(map(max, *steps))
        per_input = max(rates.input, rates.cache_read, rates.cache_write)
        if for_an_hour:
            per_input = max(per_input, rates.cache_write_1h)
        return Worst(input * per_input + rates.request, rates.output)

    def _steps(self, input: int) -> list[_Rates]:
        if not self.above:
            return [self._rates]
        return [self._rates, *(self.above[n]._rates for n in sorted(self.above) if input > n)]


class Worst(NamedTuple):
    """The most that one prompt can cost, as a function of the output limit."""

    fixed: int
    per_output: int

    def cost(self, output: int) -> int:
        """The most that it costs with this many tokens of output, in micro-dollars rounded up."""
        return _round_up(self.fixed + output * self.per_output)

    def buys(self, micros: int) -> float:
        """How many output tokens an amount pays for, input aside."""
        return micros * MICRO // self.per_output if self.per_output else math.inf


def _scaled(rate: float) -> int:
    if type(rate) not in (int, float, Decimal) or not 0 <= rate < math.inf:
        raise SetupError(
            f"{rate!r} is not a price: give dollars a million tokens, as in "
            "Price(input=3, output=15)"
        )
    return math.ceil(Decimal(str(rate)) * MICRO)


def _round_up(scaled: int) -> int:
    return -(-scaled // MICRO)


FREE = Price(0, 0)
