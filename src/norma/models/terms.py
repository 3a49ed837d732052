"""A model's price and window: what the user gave, else what is published."""

import dataclasses
import re
from typing import NamedTuple

from ..budgets.prices import FREE, Price
from .routes import Route
from .settings import Settings

_PAYS_TO_CACHE = re.compile(r"claude|gpt-(5\.([6-9]|\d\d)|[6-9])", re.IGNORECASE)
"""These write to their cache by default, at a quarter more than the input rate."""


class Terms(NamedTuple):
    price: Price | None
    window: int | None
    tiers: dict[str, Price]
    """The listed price at each service tier that has its own. Empty if the user gave a price."""


def find_terms(route: Route, model: str, settings: Settings) -> Terms:
    preset, _, endpoint = route
    price, window, tiers = settings.price, None, {}
    if preset.listed_as is None:
        price = price or (FREE if endpoint.is_loopback else None)
    elif price is None or not route.is_foreign:
        from ..budgets.table import look_up

        listing = look_up(preset.listed_as, model, endpoint.shown)
        window = listing.window
        if price is None:
            tiers = listing.tiers
            price = tiers.get(settings.extra.get("service_tier", ""), listing.price)
    if price is not None and _PAYS_TO_CACHE.search(model):
        price = _with_cache_write(price)
    return Terms(price, window, tiers)


def _with_cache_write(price: Price) -> Price:
    write = float(price.input) * 1.25 if price.cache_write is None else price.cache_write
    steps = {start: _with_cache_write(step) for start, step in price.above.items()}
    return dataclasses.replace(price, cache_write=write, above=steps)
