"""Everything that can be set on a `Model`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from ..budgets.prices import Price
from ..core.failures import SetupError

if TYPE_CHECKING:
    from .model import Model
    from .pool import Pool


@dataclass(frozen=True)
class Guards:
    """What ends a reply that has gone wrong. None or False turns a guard off."""

    first_token: float | None = 600
    """Seconds to wait for the first output. Slow hardware and hidden reasoning need many."""
    stall: float | None = 180
    """Seconds without output after that."""
    repetition: bool = True
    reasoning: int | None = None
    """Characters of thinking allowed before the answer starts."""
    leaked_calls: bool = True
    """Run the calls that a model wrote into its text as markup."""
    truncation: bool = True
    """Fail as an overflow when a server reports far less input than it was sent."""


class Options(TypedDict, total=False):
    base_url: str | None
    api_key: str | None
    price: Price | None
    window: int | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: Sequence[str]
    effort: str | None
    thinking: bool | int | None
    cache: bool
    extra: Mapping[str, Any]
    headers: Mapping[str, str]
    retries: int
    fallback: Model | str | None
    pool: Pool | None
    guards: Guards
    proxy: str | None
    ca_file: str | os.PathLike[str] | None


@dataclass(frozen=True)
class Settings:
    """Whatever is left unset stays off the wire."""

    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    price: Price | None = None
    window: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: Sequence[str] = ()
    effort: str | None = None
    thinking: bool | int | None = None
    """True lets the model decide how long to think; a number is a budget in tokens."""
    cache: bool = True
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields for the request's body. None removes one."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    retries: int = 3
    fallback: Model | str | None = None
    pool: Pool | None = None
    guards: Guards = Guards()
    proxy: str | None = field(default=None, repr=False)
    ca_file: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name, least in (("window", 1), ("max_tokens", 1), ("retries", 0)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise SetupError(f"{name}={value!r} cannot be used: give {least} or more")
        for name in ("temperature", "top_p"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise SetupError(f"{name}={value!r} cannot be used: give a number such as 0.7")
        if not isinstance(self.price, Price | None):
            raise SetupError(
                f"price={self.price!r} is not a Price: write Price(input=3, output=15)"
            )
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", [self.stop])
