"""A model's price and window: what the user gave, else what is published for that route."""

import dataclasses
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ..budgets.prices import FREE, Price
from ..catalog import ModelRules, providers
from .routes import Route
from .settings import ModelSettings


@dataclass(frozen=True)
class ModelTerms:
    """What an ask of one model costs, on one route."""

    price: Price | None
    window: int | None = None
    tiers: dict[str, Price] = field(default_factory=dict)
    """The listed price at each service tier that has its own. Empty if the user gave a price."""
    in_the_us: Decimal | None = None
    """What the price is multiplied by, if a reply says that it was written in the US."""
    unlisted: str | None = None
    """Why the route may bill more than is listed, by an amount that cannot be known."""
    stops_at_hang_up: bool = False
    batch: Price | None = None
    """The price through the batch API: as listed, or the very price that the user gave."""


def find_terms(route: Route, model: str, settings: ModelSettings) -> ModelTerms:
    """Look a model up. A price that the user gave is taken as the whole truth."""
    preset, codec, endpoint = route
    stops = settings.stops_at_hang_up
    if stops is None:
        stops = preset.listed_as in providers.STOP_AT_HANG_UP and _is_makers_own(route)
    terms = ModelTerms(settings.price, stops_at_hang_up=stops, batch=settings.price)
    if preset.listed_as is None:
        if settings.price is None and endpoint.is_loopback:
            return dataclasses.replace(terms, price=FREE)
    elif settings.price is None or not route.is_foreign:
        from ..budgets.table import look_up

        listing = look_up(preset.listed_as, codec.rules.answered_by or model, endpoint.shown)
        terms = dataclasses.replace(terms, window=listing.window)
        if settings.price is None:
            terms = _listed(terms, route, settings, listing.price, listing.tiers)
            terms = dataclasses.replace(terms, batch=_in_region(listing.batch, route))
    if terms.price is not None and codec.rules.cache_write is not None:
        price = _with_cache_write(terms.price, codec.rules)
        batch = terms.batch and _with_cache_write(terms.batch, codec.rules)
        terms = dataclasses.replace(terms, price=price, batch=batch)
    return _with_search_fee(terms, codec.rules)


def _with_search_fee(terms: ModelTerms, rules: ModelRules) -> ModelTerms:
    """The family's fee for a web search, in each price that leaves it out."""
    if terms.price is None or rules.search is None:
        return terms
    fee = rules.search.fee if terms.price.search is None else terms.price.search

    def filled(price: Price) -> Price:
        return dataclasses.replace(price, search=fee) if price.search is None else price

    return dataclasses.replace(
        terms,
        price=filled(terms.price),
        batch=terms.batch and filled(terms.batch),
        tiers={name: filled(price) for name, price in terms.tiers.items()},
    )


def _is_makers_own(route: Route) -> bool:
    """Whether the route is that of the model's maker, or a relay that speaks the maker's format.

    Chat Completions at another address may be any program, with any provider behind it. So may
    a relay that knows the model by a cloud's name for it.
    """
    preset, codec, endpoint = route
    owner = "openai" if preset.listed_as == "azure" else preset.listed_as
    is_bare = codec.model.lower().startswith(codec.rules.family) and "@" not in codec.model
    if route.is_foreign and (preset.codec == "chat.ChatCodec" or not is_bare):
        return False
    return codec.rules.provider == owner and not providers.OPENROUTER_HOST.fullmatch(endpoint.host)


def _listed(
    terms: ModelTerms,
    route: Route,
    settings: ModelSettings,
    price: Price | None,
    tiers: dict[str, Price],
) -> ModelTerms:
    price = tiers.get(settings.extra.get("service_tier", ""), price)
    if price is not None and _is_regional(route):
        price = price.times(providers.REGIONAL_RATE)
        tiers = {name: each.times(providers.REGIONAL_RATE) for name, each in tiers.items()}
    # A workspace can be set to keep inference in the US, and only the reply shows it.
    may_be_in_the_us = route.preset.listed_as == "anthropic" and route.codec.rules.has_regional_rate
    return dataclasses.replace(
        terms,
        price=price,
        tiers=tiers,
        in_the_us=providers.REGIONAL_RATE if may_be_in_the_us else None,
        unlisted=_unlisted_rate(route),
    )


def _in_region(price: Price | None, route: Route) -> Price | None:
    return price.times(providers.REGIONAL_RATE) if price and _is_regional(route) else price


def _is_regional(route: Route) -> bool:
    preset, codec, endpoint = route
    if preset.cloud == "Google":
        return codec.rules.has_regional_rate and endpoint.region != "global"
    return bool(providers.OPENAI_REGIONAL_HOST.fullmatch(endpoint.host))


def _unlisted_rate(route: Route) -> str | None:
    preset, codec, endpoint = route
    if preset.listed_as == "azure" or providers.AZURE_HOST.fullmatch(endpoint.host):
        return "an Azure deployment, whose rate depends on its type and zone"
    if preset.cloud != "AWS" or endpoint.region in ("", *providers.BEDROCK_AT_LIST_PRICE):
        return None
    if codec.rules.family == "claude" and "-gov-" not in endpoint.region:
        return None
    return f"Bedrock's rates in {endpoint.region}"


def _with_cache_write(price: Price, rules: ModelRules) -> Price:
    """The family's rates for writing to the cache, where the price leaves them out."""
    multiples = {"cache_write": rules.cache_write, "cache_write_1h": rules.long_cache_write}
    filled: dict[str, Any] = {
        name: float(price.input) * multiple
        for name, multiple in multiples.items()
        if multiple is not None and getattr(price, name) is None
    }
    steps = {start: _with_cache_write(step, rules) for start, step in price.above.items()}
    return dataclasses.replace(price, **filled, above=steps)
