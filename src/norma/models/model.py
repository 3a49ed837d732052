"""`Model`: a route to one model, with its price and window. Only the gateway sends through it."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import NamedTuple, Unpack

import msgspec

from ..budgets.prices import FREE, Price
from ..core.failures import Category, ModelError, SetupError
from ..core.messages import Json
from ..core.text import choices, printable
from .draft import Draft
from .request import Request
from .routes import Route, find_route, split_name
from .settings import Options, Settings

_FEE_FIELDS = ("web_search_options", "plugins", "mcp_servers", "container", "audio", "prediction")
_OWN_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "model", "tools")
_ADVICE: dict[Category, str] = {
    "auth": "check the key{variable}",
    "quota": "add credit to the account, or name a fallback",
    "rate_limit": "try again later, or slow down with a Pool",
    "not_found": "check the model's name, and the address {address}",
    "bad_request": "check the model's name and settings",
    "overflow": "shorten the conversation, or use a larger window",
    "media": "use a model that takes this attachment, or leave it out",
    "tls": "check the address {address}, or name its authority in SSL_CERT_FILE",
    "dns": "check the address {address} and the network",
    "unreachable": "check the address {address} and the network",
    "refused": "start the server at {address}, or correct that address",
    "queue": "",
}


class Terms(NamedTuple):
    price: Price | None
    window: int | None
    tiers: dict[str, Price]


class Model:
    """A model, named as provider:model. See the manual's page on models for the settings."""

    def __init__(self, name: str, /, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            wrong = unknown.pop()
            raise SetupError(
                f"Model has no setting {wrong}: {choices(wrong, Options.__annotations__)}"
            )
        self.provider, self.id = split_name(name)
        self.name = f"{self.provider}:{self.id}"
        self.settings = settings = Settings(**options)
        if own := [key for key in _OWN_FIELDS if settings.extra.get(key) is not None]:
            raise SetupError(f"extra= cannot set {own[0]}, since the cost limit rests on it")
        self.fallback = None if settings.fallback is None else Model.of(settings.fallback)
        self.learned_window: int | None = None
        """What an overflow has shown the window to be."""
        self.learned_output: int | None = None
        """The largest output limit that the server takes, once it has refused a larger one."""
        self.native_output = True
        """Whether the server takes a schema for the answer. False once it has refused one."""

    @classmethod
    def of(cls, model: Model | str) -> Model:
        return model if isinstance(model, Model) else cls(model)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @cached_property
    def route(self) -> Route:
        """Found on first use, so that a key may be set after the model is made."""
        return find_route(self.provider, self.id, self.settings)

    @property
    def window(self) -> int | None:
        stated = self.settings.window or self.terms.window
        return min(filter(None, (stated, self.learned_window)), default=None)

    @property
    def price(self) -> Price | None:
        return self.terms.price

    @cached_property
    def terms(self) -> Terms:
        preset, _, endpoint = self.route
        price, window, tiers = self.settings.price, None, {}
        if preset.listed_as is None:
            price = price or (FREE if endpoint.is_loopback else None)
        elif price is None or endpoint.base == preset.url:
            from ..budgets.table import look_up

            listing = look_up(preset.listed_as, self.id, endpoint.shown)
            window = listing.window
            if price is None:
                tiers = listing.tiers
                price = tiers.get(self.settings.extra.get("service_tier", ""), listing.price)
        if price is not None and price.cache_write is None and "claude" in self.id:
            price = dataclasses.replace(price, cache_write=price.input * 1.25)
        return Terms(price, window, tiers)

    def require_bound(self) -> None:
        """Raise unless the worst case of an ask can be known, as a cost cap needs."""
        if self.price is None:
            raise SetupError(
                f"the price of {self.name} is unknown, so a cost limit cannot hold: give "
                "price=Price(input=..., output=...) in dollars a million tokens, or --price"
            )
        fees = [key for key in _FEE_FIELDS if self.settings.extra.get(key) is not None]
        if fees or self.id.endswith(":online") or "-search" in self.id:
            raise SetupError(
                f"{fees[0] if fees else self.name} brings fees with no bound, so a cost limit "
                "cannot hold: leave out one or the other"
            )

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        body = self.route.codec.body(request, items, max_tokens)
        for key, value in self.settings.extra.items():
            if value is None:
                body.pop(key, None)
            else:
                both = isinstance(value, dict) and isinstance(body.get(key), dict)
                body[key] = body[key] | value if both else value
        return body

    async def send(
        self, request: Request, items: list[msgspec.Raw], max_tokens: int, draft: Draft
    ) -> None:
        from .transport import stream

        _, codec, endpoint = self.route
        body = msgspec.json.encode(self.body(request, items, max_tokens))
        await stream(endpoint, self._url, body, codec, self.settings.guards, draft)

    @cached_property
    def _url(self) -> str:
        return self.route.endpoint.url(self.route.codec.path)

    async def count(self, request: Request, items: list[msgspec.Raw]) -> int | None:
        """The provider's own count of a prompt's tokens, if it gives one."""
        _, codec, endpoint = self.route
        if codec.count_path is None:
            return None
        from .transport import fetch

        body = codec.count_body(self.body(request, items, 1))
        try:
            return codec.read_count(await fetch(endpoint, endpoint.url(codec.count_path), body, 20))
        except (ModelError, LookupError, TypeError, ValueError):
            return None

    def explain(self, error: ModelError) -> ModelError:
        """Make an error name the model and the way out, and keep the key out of it."""
        preset, _, endpoint = self.route
        advice = _ADVICE.get(error.category, "try again, or use another model").format(
            address=endpoint.shown,
            variable=f" in {preset.key_variable}" if not self.settings.api_key else "",
        )
        said = printable(endpoint.redact(str(error))).rstrip(". ")
        error.args = (f"{self.name}: {said}{'; ' if advice else ''}{advice}",)
        error.body = endpoint.redact(error.body)
        return error
