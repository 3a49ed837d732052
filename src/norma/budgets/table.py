"""Published prices and context windows, from the genai-prices package.

That package takes a tenth of a second to import, so what it says of a model is kept for the day
in the user's cache folder.
"""

import contextlib
import hashlib
import importlib.util
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from ..catalog import rules_for
from ..system.atomic import write_atomic
from ..system.paths import Paths
from .prices import TOKEN_RATES, Price

_BATCH_DAYS = 3
"""A batch that is sent today may be run two days later, when a price has risen."""


class Listing(msgspec.Struct, frozen=True):
    """What the price table says of a model. What it does not know is None."""

    price: Price | None = None
    window: int | None = None
    tiers: dict[str, Price] = {}
    """The price at each service tier that has its own."""
    batch: Price | None = None
    """The price through the provider's batch API."""


class _Cached(msgspec.Struct):
    stamp: str
    listing: Listing


def look_up(provider: str, model: str, url: str) -> Listing:
    """What is listed for a model at the provider that owns `url`, else at `provider`."""
    return _look_up(provider, model, url, datetime.now(UTC).date())


@lru_cache(maxsize=256)
def _look_up(provider: str, model: str, url: str, day: date) -> Listing:
    spec = importlib.util.find_spec("genai_prices")
    installed_at = Path(spec.origin).stat().st_mtime_ns if spec and spec.origin else None
    stamp = f"{day} {installed_at} {Listing.__struct_fields__} {Price.__match_args__}"
    key = hashlib.sha256(f"{provider} {model} {url}".encode()).hexdigest()[:24]
    path = Paths("norma").cache / "prices" / f"{key}.json"
    with contextlib.suppress(OSError, ValueError):
        cached = msgspec.json.decode(path.read_bytes(), type=_Cached)
        if cached.stamp == stamp:
            return cached.listing
    listing = _read_table(provider, model, url, day)
    if listing.price is not None:
        with contextlib.suppress(OSError):  # A read-only home costs only time.
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, msgspec.json.encode(_Cached(stamp, listing)))
    return listing


def _read_table(provider: str, model: str, url: str, day: date) -> Listing:
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    try:
        owner = table.find_provider(None, None, url)
    except LookupError:
        owner = None
    try:
        _, info = table.find_provider_model(model, owner, provider, None)
    except LookupError:
        return Listing()

    def dearest(context: dict[str, Any], days: int = 1) -> Price | None:
        """Some prices vary by the hour, and an ask may run into the dear one."""
        midnight = datetime.combine(day, time(), UTC)
        hours = (midnight + timedelta(hours=hour) for hour in range(24 * days))
        listed = (info.get_prices(hour, context) for hour in hours)
        prices = [price for each in listed if (price := _price(each, rules_for(model).embeds))]
        return max(prices, key=lambda price: price.input + price.output, default=None)

    names = {
        str(v.when["service_tier"]) for v in info.price_variants or () if "service_tier" in v.when
    }
    tiers = {name: price for name in names if (price := dearest({"service_tier": name}))}
    has_batch = any(v.when.get("processing") == "batch" for v in info.price_variants or ())
    batch = dearest({"processing": "batch"}, _BATCH_DAYS) if has_batch else None
    return Listing(dearest({}), info.context_window, tiers, batch)


def _price(listed: Any, embeds: bool) -> Price | None:
    """None for a model that is not billed by input and output tokens alone."""
    rates = {name: getattr(listed, f"{name}_mtok") for name in TOKEN_RATES}
    if embeds:
        rates["output"] = 0
    if rates["input"] is None or rates["output"] is None or listed.output_reasoning_mtok:
        return None
    fee = float((listed.requests_kcount or 0) / 1000)

    def at(tokens: int) -> dict[str, Any]:
        return {name: _rate_at(rate, tokens) for name, rate in rates.items()} | {"request": fee}

    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    steps = {start: Price(**at(start + 1)) for start in starts}
    search = listed.web_searches_kcount
    return Price(**at(0), above=steps, search=None if search is None else float(search / 1000))


def _rate_at(rate: Any, tokens: int) -> float | None:
    if hasattr(rate, "tiers"):
        passed = sorted((tier.start, tier.price) for tier in rate.tiers if tokens > tier.start)
        rate = passed[-1][1] if passed else rate.base
    return None if rate is None else float(rate)
