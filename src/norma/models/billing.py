"""What one try at an ask is charged: the reported usage, else the least bound that is certain."""

import math
from decimal import Decimal
from typing import NamedTuple

from msgspec.structs import replace

from ..budgets.prices import Price, Worst
from ..core.messages import Usage
from ..core.money import MICRO
from .draft import Draft
from .model import Model

_MARGIN = 1.0
"""Seconds that a provider is given to notice a hang-up."""


class Bill(NamedTuple):
    """Micro-dollars, or None if the price is unknown. It is an upper bound unless confirmed."""

    cost: int | None
    confirmed: bool = True
    list_cost: int | None = None
    """What the reported usage would have cost with no cache or batch rate."""


def bill(model: Model, draft: Draft, worst: Worst, seconds: float | None) -> Bill:
    """The charge for a reply, however far it came.

    Args:
        model: The model that was asked.
        draft: The reply.
        worst: What the ask was held by.
        seconds: From the request to the close of its connection. None if closing that does not
            stop the provider, as with a reply that is not streamed.
    """
    if not draft.sent:
        return Bill(0)
    confirmed = draft.usage is not None
    price = _price(model, draft)
    if draft.charged is not None and 0 <= draft.charged < math.inf:
        cost = math.ceil(Decimal(str(draft.charged)) * MICRO)
        if price is None or draft.usage is None:
            return Bill(cost, confirmed)
        # A router's host may have other rates than the table's, and that is no saving.
        saved = _list_cost(price, draft.usage) - price.cost(draft.usage)
        return Bill(cost, list_cost=max(0, cost + saved))
    if price is None or (draft.usage and draft.usage.searches and price.search is None):
        return Bill(None, confirmed)
    if draft.usage is not None:
        return Bill(price.cost(draft.usage), list_cost=_list_cost(price, draft.usage))
    limit = draft.limit or 0
    output = None if seconds is None else _written_by(model, draft, seconds)
    if output is None:
        return Bill(worst.cost(limit), confirmed=False)
    output = min(output, limit)
    cost = worst.cost(output)
    if draft.prompt_usage is not None and not (draft.searches_begun or draft.searches):
        cost = min(cost, price.cost(replace(draft.prompt_usage, output=output)))
    return Bill(cost, confirmed=False)


def _list_cost(price: Price, usage: Usage) -> int:
    return price.cost(Usage(usage.input, usage.output, searches=usage.searches))


def _price(model: Model, draft: Draft) -> Price | None:
    price = model.terms.tiers.get(str(draft.tier), model.price)
    if price is not None and model.terms.in_the_us and draft.region == "us":
        return price.times(model.terms.in_the_us)
    return price


def _written_by(model: Model, draft: Draft, seconds: float) -> int | None:
    """The most tokens that the model can have written before it stopped. None if it goes on."""
    speed = model.top_speed
    if speed is None or not model.terms.stops_at_hang_up:
        return None
    return math.ceil(max(speed * seconds, draft.size) + speed * _MARGIN)
