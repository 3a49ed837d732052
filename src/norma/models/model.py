"""`Model`: a route to one model, with its price and window. Only the gateway sends through it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from functools import cached_property
from typing import Unpack

import msgspec

from ..budgets.prices import Price
from ..core.failures import Category, ModelError, Overflow, SetupError
from ..core.messages import Json
from ..core.text import choices, printable
from ..system.threads import in_thread
from . import attachments, extras, windows
from .draft import Draft
from .endpoint import Connection
from .request import Request
from .routes import Route, find_route, split_name
from .settings import Options, Settings
from .terms import Terms, find_terms

PROBE_EVERY = 5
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
        extras.check(settings.extra)
        self.fallback = None if settings.fallback is None else Model.of(settings.fallback)
        self.learned_window: int | None = None
        """What the server has said or shown the window to be."""
        self.served_window: int | None = None
        """What `ask_window` was told."""
        self.learned_output: int | None = None
        """The largest output limit that the server takes, once it has refused a larger one."""
        self.native_output = True
        """Whether the server takes a schema for the answer. False once it has refused one."""
        self._asked_window = self._cannot_count = self._is_bound = False
        self.warned = False
        """Whether the user has been told that the server seems to drop input."""
        self.made_up_count: int | None = None
        """An input that the server has reported for a prompt too short to have it."""
        self._next_probe = 0.0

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
        stated, learned = self.settings.window or self.terms.window, self.learned_window
        return min(stated, learned) if stated and learned else stated or learned or None

    @property
    def price(self) -> Price | None:
        return self.terms.price

    @cached_property
    def terms(self) -> Terms:
        return find_terms(self.route, self.id, self.settings)

    def require_bound(self) -> None:
        """Raise unless the worst case of an ask can be known, as a cost cap needs."""
        if self.price is None:
            raise SetupError(
                f"the price of {self.name} is unknown, so a cost limit cannot hold: give "
                "price=Price(input=..., output=...) in dollars a million tokens, or --price"
            )
        if not self._is_bound:
            extras.require_bound(self.id, self.settings, self.terms.tiers)
            self._is_bound = True

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        body = self.route.codec.body(request, items, max_tokens)
        if self._is_bound and "default" in self.terms.tiers and self.route.codec.official:
            body["service_tier"] = "default"  # Else an OpenAI project may choose a dearer one.
        return extras.merged(body, self.settings.extra) if self.settings.extra else body

    async def send(
        self, request: Request, items: list[msgspec.Raw], max_tokens: int, draft: Draft
    ) -> None:
        from .transport import stream

        _, codec, endpoint = self.route
        body = msgspec.json.encode(self.body(request, items, max_tokens))
        draft.limit = max_tokens
        try:
            await stream(endpoint, self._url, body, codec, self.settings.guards, draft)
        except Overflow as overflow:
            overflow.window = overflow.window or await self.ask_window()
            raise
        if self.route.is_foreign:
            await windows.check(self, request, len(body), draft)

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
        """Any answer from the server, even an error, means "connected"."""
        return self.route.endpoint.connection

    async def probe(self) -> None:
        """Make a request that costs nothing. Raises `ModelError` if it fails."""
        from .transport import fetch

        preset, _, endpoint = self.route
        try:
            await fetch(endpoint, endpoint.url(preset.probe_path), None, 3)
        except ModelError as error:
            raise self.explain(error) from None

    async def reconnected(self) -> None:
        """Return once the server answers. However many wait, one probe goes every 5 seconds."""
        while self.connection != "connected":
            if time.monotonic() < self._next_probe:
                await asyncio.sleep(0.1)
                continue
            self._next_probe = time.monotonic() + PROBE_EVERY
            with contextlib.suppress(ModelError):
                await self.probe()

    @cached_property
    def _url(self) -> str:
        return self.route.endpoint.url(self.route.codec.path)

    async def count(self, request: Request, items: list[msgspec.Raw]) -> int | None:
        """The provider's own count of a prompt's tokens, if it gives one that can be true."""
        _, codec, endpoint = self.route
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
        if error.category == "not_found" and codec.path == "/responses" and not codec.official:
            advice += ", or write openai-chat: for a server without Responses"
        said = printable(endpoint.redact(str(error))).rstrip(". ")
        error.args = (f"{self.name}: {said}{'; ' if advice else ''}{advice}",)
        error.body = endpoint.redact(error.body)
        return error
