"""`Model`: a route to one model, with its price and window. Only the gateway sends through it."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import logging
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, Unpack

import msgspec

from ..budgets.prices import Price
from ..catalog import CURRENT, ModelRules, providers
from ..core.failures import Category, ModelError, Overflow, SetupError
from ..core.messages import Json, Usage
from ..core.text import choices, printable
from ..system.threads import in_thread
from . import attachments, extras, windows
from .codecs.base import malformed
from .draft import Draft
from .endpoint import Connection
from .lessons import Lessons
from .pacing import Pace, shared_pace
from .request import Request
from .routes import Route, find_route, split_name
from .settings import ModelOptions, ModelSettings
from .terms import ModelTerms, find_terms

if TYPE_CHECKING:
    from .codecs.embeddings import EmbeddingCodec

PROBE_EVERY = 5
_ANY_SPEED = 4000
"""Tokens a second, beyond the fastest hosts of open models."""
_LARGE_OUTPUT = 16_000
_LEAST_PAGE = 250
"""Tokens below which no provider counts the picture of a page."""
_ADVICE: dict[Category, str] = {
    "auth": "check {credentials}",
    "quota": "add credit to the account, or name a fallback",
    "rate_limit": "try again later, or slow down with a Pool",
    "not_found": "check the model's name, and the address {address}",
    "bad_request": "check the model's name and settings",
    "overflow": "shorten the conversation, or {widen}",
    "media": "use a model that takes this attachment, or leave it out",
    "tls": "check the address {address}, or name its authority in SSL_CERT_FILE",
    "dns": "check the address {address} and the network",
    "unreachable": "check the address {address} and the network",
    "refused": "start the server at {address}, or correct that address",
    "queue": "",
}

_log = logging.getLogger("norma")


def _require_known(options: ModelOptions) -> None:
    for name in options.keys() - ModelOptions.__annotations__.keys():
        known = choices(name, ModelOptions.__annotations__)
        raise SetupError(f"Model has no setting {name}: {known}")


class Model:
    """A model at a provider, with the settings that it is asked with. Runs may share one.

    Before each request the history is repaired: one result for each call, no blank text, and ids
    and tool names that the provider allows. Signed thinking goes back only to the model that wrote
    it, so a conversation can change route. Connections are kept and shared, with no limit on their
    number. Besides trying again, as `ModelSettings.retries` describes, it adapts to its server:

    - If the server refuses an optional setting, a schema, the output limit, old thinking or a
      tool's image, it is asked again without that, or with a lower limit. The change is kept only
      if that worked.
    - If it wants thinking in each earlier reply, or Mistral's ids and order of turns, the history
      is sent that way from then on.
    - If the account's credit or rate limit is less than the output limit, less is asked for.
    - A call that is cut, or whose arguments are not one JSON object, does not run, and the model is
      told. One that comes twice under one id runs once.
    - A refusal, a filter or a guardrail is `Refused`. An unknown reason to stop is a `ModelError`,
      as is a retired or misspelt model, for which it names current ones.
    - A prompt that is too long is an `Overflow`, with the `window` if the server named it.

    Args:
        name: As provider:model, such as "anthropic:claude-sonnet-5-6".
        options: Its address, key, price, sampling and so on: see `ModelSettings`.

    Raises:
        SetupError: The provider or a setting is unknown, or a setting's value cannot be used.
    """

    has_server = True
    """False for a model whose replies are made in this process."""

    def __init__(self, name: str, /, **options: Unpack[ModelOptions]) -> None:
        _require_known(options)
        self.provider, self.id = split_name(name)
        self.name = f"{self.provider}:{self.id}"
        self.settings = settings = ModelSettings(**options)
        extras.check(settings.extra)
        self.fallback = None if settings.fallback is None else Model.of(settings.fallback)
        self.learned_window: int | None = None
        """What the server has said or shown the window to be."""
        self.served_window: int | None = None
        """What `ask_window` was told."""
        self._asked_window = self._cannot_count = self._is_bound = False
        self.reports_usage = True
        """False while its latest reply came without any."""
        self.warned = False
        """Whether the user has been told that the server seems to drop input."""
        self.made_up_count: int | None = None
        """An input that the server has reported for a prompt too short to have it."""
        self._next_probe = 0.0

    @classmethod
    def of(cls, model: Model | str) -> Model:
        """The model itself, or a new one with default settings if only a name is given."""
        return model if isinstance(model, Model) else cls(model)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @cached_property
    def route(self) -> Route:
        """Found on first use, so that a key may be set after the model is made."""
        route = find_route(self.provider, self.id, self.settings)
        if left_out := route.codec.tuning.left_out:
            self._warn_without(left_out)
        if successor := route.codec.rules.answered_by:
            _log.warning("%s is retired: name %s, which takes its place", self.name, successor)
        return route

    @cached_property
    def pace(self) -> Pace:
        """Shared by this process's models with the same address, key and name."""
        return shared_pace((self.route.endpoint.account, self.id))

    def _warn_without(self, settings: list[str]) -> None:
        names = " or ".join(settings)
        _log.warning(
            "%s takes no %s here, so it is asked without: leave that out", self.name, names
        )

    @property
    def rules(self) -> ModelRules:
        """What the catalog says of it."""
        return self.route.codec.rules

    @property
    def lessons(self) -> Lessons:
        """What its server's refusals have taught."""
        return self.route.codec.lessons

    def replace(self, **options: Unpack[ModelOptions]) -> Model:
        """The same model with other settings, as in `model.replace(effort="high")`.

        Raises:
            SetupError: A setting is unknown, or its value cannot be used.
        """
        settings: ModelOptions = {**vars(self.settings), **options}  # type: ignore[typeddict-item]
        if type(self) is Model:
            return Model(self.name, **settings)
        _require_known(options)
        return self.changed(**options)

    def changed(self, **changes: Any) -> Self:
        """A copy that is asked with other settings, over the same route and on the same terms.

        A `price` that is among them takes the place of the model's own.
        """
        other = copy.copy(self)
        other.settings = dataclasses.replace(self.settings, **changes)
        other.route = self.route.having_learned(self.lessons, other.settings)
        if "fallback" in changes:
            other.fallback = changes["fallback"] and Model.of(changes["fallback"])
        if changes.get("price", self.price) != self.price:
            other.terms = ModelTerms(changes["price"], self.terms.window, batch=changes["price"])
            vars(other).pop("_price_in_the_us", None)
        return other

    def at_batch_prices(self) -> Self:
        """A copy on the terms of its provider's batch API. Its price is None if none is listed."""
        terms = self.terms
        other = copy.copy(self)
        other.terms = dataclasses.replace(terms, price=terms.batch, tiers={})
        vars(other).pop("_price_in_the_us", None)
        return other

    def learn(self, lessons: Lessons) -> None:
        """From now on, ask as these lessons say too. A request in that form has worked."""
        known = self.lessons
        both = known.and_also(lessons)
        if both == known:
            return
        if dropped := sorted(both.without - known.without - {"schema", "stream_options", "cache"}):
            self._warn_without(dropped)
        self.route = self.route.having_learned(both, self.settings)

    @property
    def top_speed(self) -> int | None:
        """Tokens a second that it does not exceed, if that is known."""
        if self.settings.extra and extras.may_be_faster(self.settings.extra):
            return None
        if self.rules.top_speed is None and self.settings.stops_at_hang_up:
            return _ANY_SPEED
        return self.rules.top_speed

    @property
    def window(self) -> int | None:
        """The context window in tokens: the smaller of the stated and the learned, if known."""
        stated, learned = self.settings.window or self.terms.window, self.learned_window
        return min(stated, learned) if stated and learned else stated or learned or None

    @property
    def price(self) -> Price | None:
        """What its tokens cost, or None if that is unknown."""
        return self.terms.price

    @property
    def dearest_price(self) -> Price | None:
        """What an ask is held at, since only its reply shows where it was served."""
        return self._price_in_the_us or self.price

    @cached_property
    def _price_in_the_us(self) -> Price | None:
        price, rate = self.price, self.terms.in_the_us
        if price is None or rate is None or self.settings.extra.get("inference_geo") == "global":
            return None
        return price.times(rate)

    @cached_property
    def terms(self) -> ModelTerms:
        """Its price and window as given or published, looked up on first use."""
        return find_terms(self.route, self.id, self.settings)

    def require_bound(self) -> None:
        """Raise unless the worst case of an ask can be known, as a cost cap needs."""
        if self.price is None or self.terms.unlisted:
            where = f" for {self.terms.unlisted}" if self.terms.unlisted else ""
            other_name = "" if where else self.current_models()
            raise SetupError(
                f"the price of {self.name} is unknown{where}, so a cost limit cannot hold: give "
                f"price=Price(input=..., output=...) in dollars a million tokens, or --price"
                + (f"; or, if the name is wrong, {other_name}" if other_name else "")
            )
        if not self._is_bound:
            extras.require_bound(self.id, self.rules, self.settings, self.terms.tiers)
            self._is_bound = True

    def require_search(self, request: Request) -> None:
        """Raise `SetupError` if a request offers a web search that the provider cannot run."""
        search = request.setup.search
        if search is None or not self.has_server:
            return
        objection = (request.route or self.route).codec.search_objection(search)
        if objection is not None:
            raise SetupError(f"{self.name} {objection}")

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """The request as it is sent."""
        codec = (request.route or self.route).codec
        body = codec.body(request, items, max_tokens)
        if request.capped:
            if "default" in self.terms.tiers and codec.official:
                body["service_tier"] = "default"  # Else an OpenAI project may choose a dearer one.
            body |= self.price_limit()
        return extras.merged(body, self.settings.extra) if self.settings.extra else body

    def price_limit(self) -> Json:
        """The fields that keep a router from choosing a host that is dearer than the price."""
        is_routed = self.provider == "openrouter" or providers.OPENROUTER_HOST.fullmatch(
            self.route.endpoint.host
        )
        if not is_routed or self.price is None:
            return {}
        rates = {"prompt": str(self.price.input), "completion": str(self.price.output)}
        return {"provider": {"max_price": rates}}

    async def send(
        self, request: Request, items: list[msgspec.Raw], max_tokens: int, draft: Draft
    ) -> None:
        """Send one request, and read the reply into a draft. It does not retry.

        Args:
            request: What is asked.
            items: The conversation, as a `Transcript` has encoded it.
            max_tokens: The output limit.
            draft: Takes the reply, and keeps what had come if this fails.

        Raises:
            ModelError: The request was refused, or the reply did not come whole.
        """
        from .transport import stream

        _, codec, endpoint = request.route or self.route
        body = msgspec.json.encode(self.body(request, items, max_tokens))
        draft.limit = max_tokens
        try:
            await stream(
                endpoint, endpoint.url(codec.path), body, codec, self.settings.guards, draft
            )
        except Overflow as overflow:
            overflow.window = overflow.window or await self.ask_window()
            raise
        if self.route.is_foreign:
            await windows.check(self, request, len(body), draft)

    async def send_texts(
        self, codec: EmbeddingCodec, texts: list[str], draft: Draft
    ) -> list[list[float]]:
        """Send one request for embeddings. It does not retry, and the draft gets its usage.

        Raises:
            ModelError: The request was refused, or the reply cannot be read.
        """
        from .transport import MISSHAPEN, post

        endpoint = self.route.endpoint
        url = codec.url(endpoint, len(texts))
        body = msgspec.json.encode(extras.merged(codec.body(texts), self.settings.extra))
        reply, headers = await post(endpoint, url, body, draft, self.settings.guards.first_token)
        try:
            embedded = codec.read(reply, headers)
        except MISSHAPEN as error:
            raise malformed(reply, error) from None
        draft.report(Usage(input=embedded.tokens))
        return embedded.vectors

    async def ask_window(self) -> int | None:
        """What a server that users run themselves says its window is. Hosted ones are not asked."""
        preset, _, endpoint = self.route
        if not self._asked_window and self.route.is_foreign:
            found = await windows.from_server(endpoint, preset.window_path, self.id)
            self._asked_window = True
            self.served_window = found
            self.learned_window = found or self.learned_window
        return self.served_window

    @property
    def connection(self) -> Connection:
        """Whether its server is "connected", "reconnecting" or "disconnected".

        Any answer from the server, even an error, means "connected".
        """
        return self.route.endpoint.connection

    async def probe(self) -> Any:
        """Ask for the server's list of models, which is free. Raises `ModelError` if it fails."""
        from .transport import fetch

        preset, _, endpoint = self.route
        try:
            return await fetch(endpoint, endpoint.url(preset.probe_path), None, 3)
        except ModelError as error:
            raise self.explain(error) from None

    async def reconnected(self) -> None:
        """Return once the server answers. However many wait, one probe goes every 5 seconds.

        Nothing probes while nobody waits.
        """
        while self.connection != "connected":
            if time.monotonic() < self._next_probe:
                await asyncio.sleep(0.1)
                continue
            self._next_probe = time.monotonic() + PROBE_EVERY
            with contextlib.suppress(ModelError):
                await self.probe()

    async def count(self, request: Request, items: list[msgspec.Raw]) -> int | None:
        """The provider's own count of a prompt's tokens, if it gives one that can be true."""
        _, codec, endpoint = request.route or self.route
        if codec.count_path is None or self._cannot_count:
            return None
        from .transport import fetch

        body = codec.count_body(self.body(request, items, _LARGE_OUTPUT))
        try:
            answer = await fetch(endpoint, endpoint.url(codec.count_path), body, 20)
            count = codec.read_count(answer)
        except ModelError as error:
            self._cannot_count = error.category in ("not_found", "auth")
            return None
        except (LookupError, TypeError, ValueError, OverflowError):
            self._cannot_count = True
            return None
        # The counters of some gateways pass over a PDF, for which their provider then bills.
        pages = [await in_thread(attachments.pages, pdf, False) for pdf in request.pdfs]
        fewest = sum(len(each) or 1 for each in pages) * (codec.flat.page or _LEAST_PAGE)
        return count if count >= fewest else None

    def explain(self, error: ModelError) -> ModelError:
        """Make an error name the model and the way out, and keep the key out of it."""
        preset, codec, endpoint = self.route
        advice = _ADVICE.get(error.category, "try again, or use another model").format(
            address=endpoint.shown,
            credentials="the key" if self.settings.api_key else preset.credentials,
            widen=preset.widen,
        )
        if error.category == "not_found":
            if "max price" in error.body:
                advice = "no host serves it at its listed price, so give a higher price="
            elif current := self.current_models():
                advice = f"if the model is retired or misspelt, {current}; else {advice}"
            if codec.path == "/responses" and not codec.official:
                advice += ", or write openai-chat: for a server without Responses"
        elif error.category == "bad_request" and self._may_need_responses:
            advice += ", and use Responses to give it tools"
        said = printable(endpoint.redact(error.cause)).rstrip(". ")
        error.cause, error.advice = f"{self.name}: {said}", advice
        error.body = endpoint.redact(error.body)
        return error

    @property
    def _may_need_responses(self) -> bool:
        return self.provider.endswith("-chat") and not self.rules.chat_tools_while_thinking

    def current_models(self) -> str:
        """Advice that names the provider's current models. Empty if it is not one of theirs."""
        provider = self.provider.removesuffix("-chat").removesuffix("-responses")
        current = CURRENT.get(provider, ())
        if not current or self.id in current:
            return ""
        return f"use a current one such as {', '.join(current)}"
