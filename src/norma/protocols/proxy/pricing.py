"""The most that a program's request can cost, which is held before it is forwarded.

| It has | What is held |
|---|---|
| Text | The provider's last count of the unchanged start, and a token for each new byte |
| Much new text | The provider's own count of it, except in Chat, which has no counter |
| Several choices | The output limit for each |
| An image or a PDF, also one of the last 16 uploaded | What the provider's formula gives |
| A stored response, item or text file that the proxy has seen | The size that it had |
| A URL, a conversation, or any other stored thing | The whole window |
| A service tier; Anthropic's one-hour cache or wider window | Those rates, and that window |
| Texts to embed | A token for each byte |
| A web search | 128,000 tokens for each at OpenAI, and ten windows at Anthropic |
| Codex's own search, which has no published price | "Up to" one search's fee for each query |

The proxy changes four things in a request:

- **The output limit** is lowered to fit the money, and never raised. A request without one gets
  the model's own, or less if the model refuses that. An ask waits for others in flight rather than
  go with under 32,000 tokens, and takes all that is left if that pays for fewer. Codex's compaction
  needs money for 20,000 tokens, the least that OpenAI takes.
- **OpenAI's service tier** is set to `default` if the request names none, since a project can be
  set to a dearer one. If the server refuses that, the priority price is held.
- **Searches** are limited to 5 if the request sets no number, which is halved until it fits.
- **A Chat stream is asked for its usage.** A program that did not ask does not get that event.

If the program hangs up, so does the proxy, and the ask counts as "up to" an upper bound.
"""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from ...budgets.bounds import FLOOR, Bound, likely_unspent
from ...budgets.prices import Price, Worst
from ...core.failures import ModelError, SetupError
from ...core.messages import Json
from ...core.money import MICRO
from ...core.text import one_line
from ...gateway import sizing
from ...gateway.searching import SearchCost
from ...gateway.sizing import Size
from ...models import extras
from ...models.codecs.base import Codec
from ...models.draft import Draft
from ...models.endpoint import Endpoint
from ...models.media import UNBOUNDED
from ...models.model import Model
from ...models.request import SearchSettings
from ...models.settings import ModelSettings
from ...models.transport import fetch
from ...system.threads import in_thread
from .contents import as_media
from .metered import MeteredRun
from .prefixes import Prefixes
from .recent import Recent
from .refusals import unbounded
from .relay import Leg
from .wires import BLANK, Wire

ANY_MODEL = "*"
SEARCH = "web_search"
"""The name by which a user vouches that searches bring no more than they usually do."""

_STANDARD_TIERS = ("default", "standard", "standard_only", "unspecified", "flex", "auto", "")
_ACCOUNT_TIERS = ("priority", "fast")
"""What an OpenAI project can be set to use when a request names no tier."""
_SHORT_LIVES = {"5m", "30m"}
_WIDE_WINDOW = 1_000_000
_COUNT_SECONDS = 20
_MODELS_KEPT = 1000
_AMPLE_OUTPUT = 32_000
"""An ask waits for others rather than go with a lower limit, since it cannot be asked again."""
_LEAST_WITH_SEARCH = 8192
_USUAL_RESULTS = 50_000
"""The tokens that are held for each search that the user has vouched for."""


@dataclass(frozen=True)
class Rates:
    """What the user says, over the price table."""

    prices: Mapping[str, Price] = field(default_factory=dict)
    """By model, or under "*" for all the others."""
    window: int | None = None
    vouched: Collection[str] = ()
    """The fields, tools, types of input and paths that add no cost."""

    def __post_init__(self) -> None:
        ModelSettings(window=self.window)
        for price in self.prices.values():
            ModelSettings(price=price)


class _Terms(NamedTuple):
    """All of a request that decides its rates."""

    preset: str
    id: str
    base: str
    tier: str = ""
    choices: int = 1
    lives: frozenset[str] = frozenset()
    is_wide: bool = False


@dataclass(frozen=True)
class Quote:
    """A request as it will be forwarded, and what bounds its cost."""

    wire: Wire
    model: Model
    """At the price that was asked for."""
    dearest: Model
    """At the dearest price that could apply."""
    size: Size
    pins_tier: bool
    """Whether the proxy names the default service tier, so that no dearer one can apply."""
    searches: int
    trusts_searches: bool

    def bound(self, most: int) -> Bound:
        """Its worst case, and the range of its output limit.

        `most` is the output limit for a request that has none. One that it has is never raised.
        """
        wire, dearest = self.wire, self.dearest
        if self.size.most >= UNBOUNDED and dearest.window is None:
            raise SetupError(
                f"input that the request only points to could fill the window of {dearest.name}, "
                "which is unknown, so a cost limit cannot hold: give --window"
            )
        most = wire.limit or most
        thinking = wire.thinking or dearest.route.codec.tuning.thinking_tokens
        least = max(FLOOR + thinking, wire.least_limit, _LEAST_WITH_SEARCH * bool(self.searches))
        least = min(most, least) if wire.takes_limit else most
        return Bound(self._worst(), least, most, wanted=_AMPLE_OUTPUT)

    def body(self, limit: int, codec: Codec) -> Json:
        """What to forward, with this output limit."""
        body = self.wire.limited(limit, codec)
        if self.wire.searches:
            body = self.wire.searching(body, self.searches)
        if self.pins_tier:
            body = body | {"service_tier": "default"}
        price_limit = self.model.price_limit()
        return extras.merged(body, price_limit) if price_limit else body

    def worst_so_far(self, held: Worst, draft: Draft) -> Worst:
        """What bounds a streamed reply that broke off, going by the searches that it had begun."""
        may_have_waited = b'"server_tool_use"' in (self.wire.turns or b"")
        if not self.searches or may_have_waited:
            return held
        search = SearchSettings(max_uses=self.searches)
        return SearchCost(self.dearest, BLANK, search, self.size).so_far(held, draft)

    def _worst(self) -> Worst:
        size, model, uses = self.size, self.dearest, self.searches
        if not uses:
            return sizing.worst_case(size, model, capped=True)
        if self.trusts_searches and model.price is not None:
            found = size._replace(new=size.new + uses * _USUAL_RESULTS)
            worst = sizing.worst_case(found, model, capped=True)
            return worst._replace(fixed=worst.fixed + model.price.fees(uses) * MICRO)
        try:
            return sizing.worst_case_searching(size, model, uses)
        except SetupError:
            raise unbounded(f"a web search by {model.name}", vouch=SEARCH) from None


class Pricer:
    """Finds the prices and the size of a program's requests, and remembers what it has found."""

    def __init__(self, rates: Rates) -> None:
        self.rates = rates
        self.prefixes = Prefixes()
        self.uploads: Recent[tuple[str, str, str]] = Recent()
        """The id, the type and the base64 of the images and PDFs that were uploaded last."""
        self.unpinned: set[str] = set()
        """The addresses of servers that have refused a service tier."""
        self._models: dict[_Terms, tuple[Model, Model]] = {}
        self._uncounted: set[str] = set()

    async def model(self, preset: str, id: str, leg: Leg, metered: MeteredRun) -> Model:
        """A model at its usual price. Raises `SetupError` if it has none, or may not be used."""
        metered.check_model(id)
        return (await self._priced(_Terms(preset, id, leg.upstream.endpoint.base, "default")))[0]

    async def quote(
        self, wire: Wire, leg: Leg, metered: MeteredRun, *, may_count: bool = True
    ) -> Quote:
        """Price a request. Raises `SetupError` if that cannot be done, or its model is not allowed.

        Unless it `may_count`, the provider is not asked for the size.
        """
        metered.check_model(wire.model)
        for name in wire.unknown:
            metered.remark(f"the unknown field {name} was passed on, and counted as input")
        terms = _Terms(
            preset=wire.preset,
            id=wire.model,
            base=leg.upstream.endpoint.base,
            tier=str(wire.tier or "").lower(),
            choices=wire.choices,
            lives=frozenset(wire.contents.lifetimes - _SHORT_LIVES),
            is_wide="context-1m" in leg.headers.get("anthropic-beta", ""),
        )
        model, dearest = await self._priced(terms)
        pins_tier = _leaves_tier_open(terms, model) and terms.base not in self.unpinned
        if pins_tier:
            model, dearest = await self._priced(terms._replace(tier="default"))
        size = await self._size(wire, dearest, metered)
        may_count = may_count and not (wire.contents.stored or wire.searches)
        unspent = likely_unspent(metered.gateway.scope)
        if may_count and sizing.worth_counting(size, dearest, unspent):
            size = await self._counted(wire, dearest, leg.endpoint) or size
        return Quote(
            wire=wire,
            model=model,
            dearest=dearest,
            size=size,
            pins_tier=pins_tier,
            searches=wire.searches,
            trusts_searches=SEARCH in self.rates.vouched,
        )

    async def _priced(self, terms: _Terms) -> tuple[Model, Model]:
        """The model at the price that was asked for, and at the dearest that could apply."""
        found = self._models.get(terms)
        if found is None:
            found = await in_thread(self._look_up, terms)
            if len(self._models) >= _MODELS_KEPT:
                self._models.clear()
            found = self._models.setdefault(terms, found)
        return found

    def _look_up(self, terms: _Terms) -> tuple[Model, Model]:
        prices, window, tier = self.rates.prices, self.rates.window, terms.tier
        given = prices.get(terms.id, prices.get(ANY_MODEL))

        def make(price: Price | None, window: int | None, **extra: Any) -> Model:
            return Model(
                f"{terms.preset}:{terms.id}",
                base_url=terms.base,
                api_key="unused",
                price=price,
                window=window,
                extra={"n": terms.choices, **extra},
            )

        model = make(given, window, **({} if tier in _STANDARD_TIERS else {"service_tier": tier}))
        model.require_bound()
        price, listed, tiers = model.dearest_price, model.terms.window, model.terms.tiers
        assert price is not None
        if tier not in _STANDARD_TIERS and tier not in tiers and given is None:
            raise SetupError(
                f"the price of {model.name} at the service tier {one_line(tier, 40)!r} is unknown, "
                "so a cost limit cannot hold: give a --price that covers it"
            )
        if _leaves_tier_open(terms, model):
            possible = [price, *(tiers[name] for name in _ACCOUNT_TIERS if name in tiers)]
            price = max(possible, key=lambda each: each.input + each.output)
        if terms.lives:
            if terms.lives != {"1h"} or terms.preset != "anthropic" or price.cache_write_1h is None:
                raise unbounded(f"a cache that lasts {max(terms.lives)}")
            price = _cached_long(price)
        window = max(window or listed or 0, _WIDE_WINDOW * terms.is_wide) or None
        return model, make(price, window)

    async def _size(self, wire: Wire, model: Model, metered: MeteredRun) -> Size:
        """The most input that a request can come to, going by what the proxy has seen."""
        contents, framing = wire.contents, model.route.codec.framing_tokens
        known, new = self.prefixes.measure(wire) or (0, len(msgspec.json.encode(wire.body)))
        if contents.attached and not known:
            new += await in_thread(_attachments, contents.attached, model)
        is_unbounded = contents.points_elsewhere
        if contents.stored:
            sizes = await metered.stored.sizes(contents.stored)
            uploads = {id: (mime, data) for id, mime, data in self.uploads}
            for id in contents.stored:
                if id in uploads:
                    known += await in_thread(_tokens, *uploads[id], model)
                else:
                    known += sizes[id] or 0
                    is_unbounded = is_unbounded or sizes[id] is None
        return Size(known, new + UNBOUNDED * is_unbounded, framing + contents.added)

    async def _counted(self, wire: Wire, model: Model, at: Endpoint) -> Size | None:
        codec = model.route.codec
        if codec.count_path is None or model.name in self._uncounted:
            return None
        body = codec.count_body(wire.body)
        try:
            count = codec.read_count(
                await fetch(at, at.url(codec.count_path), body, _COUNT_SECONDS)
            )
        except (ModelError, LookupError, TypeError, ValueError, OverflowError) as error:
            if not isinstance(error, ModelError) or error.category == "not_found":
                self._uncounted.add(model.name)
            return None
        left_out = max(0, len(msgspec.json.encode(wire.body)) - len(msgspec.json.encode(body)))
        return Size(count, left_out, count // 20 + codec.framing_tokens) if count > 0 else None


def _leaves_tier_open(terms: _Terms, model: Model) -> bool:
    """Whether the settings of an OpenAI project could choose a dearer tier for the request."""
    has_dearer = any(name in model.terms.tiers for name in _ACCOUNT_TIERS)
    return has_dearer and terms.tier in ("", "auto") and terms.preset.startswith("openai")


def _cached_long(price: Price) -> Price:
    steps = {start: _cached_long(step) for start, step in price.above.items()}
    write = max(price.cache_write or 0, price.cache_write_1h or 0)
    return dataclasses.replace(price, cache_write=write, above=steps)


def _attachments(attached: list[tuple[str, str]], model: Model) -> int:
    """What they count for, less their base64, which is not read as text."""
    return sum(_tokens(mime, data, model) - len(data) for mime, data in attached)


@lru_cache(maxsize=16)
def _tokens(mime: str, data: str, model: Model) -> int:
    """A conversation brings its PDFs again with each turn, and they are slow to read."""
    return model.route.codec.media_tokens(as_media(mime, data))
