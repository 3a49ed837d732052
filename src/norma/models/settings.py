"""Everything that can be set on a `Model`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ..budgets.prices import Price
from ..core.failures import SetupError
from ..core.text import choices

if TYPE_CHECKING:
    from .model import Model
    from .pool import Pool

_TRACES = ("enabled", "disabled", "enabled_full")
_HARMS = ("hate_speech", "harassment", "dangerous_content", "sexually_explicit")
_THRESHOLDS = (
    "block_none",
    "block_low_and_above",
    "block_medium_and_above",
    "block_only_high",
    "off",
)
_LEAST = {
    "temperature": 0,
    "top_p": 0,
    "top_k": -1,
    "min_p": 0,
    "presence_penalty": -2,
    "frequency_penalty": -2,
    "repetition_penalty": 0,
}
SAMPLING = (*_LEAST, "stop")


@dataclass(frozen=True)
class Guards:
    """What ends a reply that has gone wrong. None or False turns a guard off."""

    first_token: float | None = 1200
    """Seconds to wait for the first output, or for a sign of life while a model thinks."""
    stall: float | None = 180
    """Seconds without output after that."""
    repetition: bool = True
    reasoning: int | None = None
    """Characters of thinking allowed before the answer starts."""
    leaked_calls: bool = True
    """Run calls that a model wrote into its text as markup, and take `<think>` for thinking."""
    truncation: bool = True
    """Fail as an overflow when a server reports far less input than it was sent."""


@dataclass(frozen=True)
class Guardrail:
    """A Bedrock guardrail. A reply in which it steps in fails as `Refused`."""

    id: str
    version: str
    trace: str = "enabled"

    def __post_init__(self) -> None:
        if not all(isinstance(each, str) and each.strip() for each in (self.id, self.version)):
            raise SetupError('a guardrail needs an id and a version: Guardrail("abc123", "1")')
        if str(self.trace).lower() not in _TRACES:
            raise SetupError(f"{self.trace!r} is not a trace: {choices(str(self.trace), _TRACES)}")


CacheSetting = bool | Literal["always", "long", "short"]


class ModelOptions(TypedDict, total=False):
    """The keyword arguments of `Model`, for type checkers. `ModelSettings` describes them."""

    base_url: str | None
    api_key: str | None
    price: Price | None
    window: int | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repetition_penalty: float | None
    stop: Sequence[str]
    effort: str | None
    thinking: bool | int | None
    cache: CacheSetting
    stops_at_hang_up: bool | None
    extra: Mapping[str, Any]
    headers: Mapping[str, str]
    retries: int
    fallback: Model | str | None
    pool: Pool | None
    guards: Guards
    proxy: str | None
    ca_file: str | os.PathLike[str] | None
    debug_log: str | os.PathLike[str] | None
    region: str | None
    project: str | None
    profile: str | None
    guardrail: Guardrail | None
    safety: Mapping[str, str]


@dataclass(frozen=True)
class ModelSettings:
    """Whatever is left unset stays off the wire."""

    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    price: Price | None = None
    window: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    stop: Sequence[str] = ()
    effort: str | None = None
    thinking: bool | int | None = None
    """True lets the model decide how long to think, and False is the least that it allows. A
    number is a budget in tokens."""
    cache: CacheSetting = True
    """True leaves it to Norma what is written to the prompt cache, and False writes nothing.
    "always" writes a prompt's shared parts at first sight, and "long" does so for an hour.
    "short" never uses the cache that lasts an hour."""
    stops_at_hang_up: bool | None = None
    """Whether billing stops when the connection closes. None goes by the provider."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields for the request's body. None removes one."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    retries: int = 3
    fallback: Model | str | None = None
    pool: Pool | None = None
    guards: Guards = Guards()
    proxy: str | None = field(default=None, repr=False)
    ca_file: str | os.PathLike[str] | None = None
    debug_log: str | os.PathLike[str] | None = None
    region: str | None = None
    project: str | None = None
    profile: str | None = None
    """Of AWS."""
    guardrail: Guardrail | None = None
    safety: Mapping[str, str] = field(default_factory=dict)
    """Gemini's threshold for each kind of harm."""

    def __post_init__(self) -> None:
        for name, least in (("window", 1), ("max_tokens", 1), ("retries", 0)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise SetupError(f"{name}={value!r} cannot be used: give {least} or more")
        for name, least in _LEAST.items():
            value = getattr(self, name)
            usable = isinstance(value, int | float) and least <= value < math.inf
            if value is not None and not usable:
                raise SetupError(f"{name}={value!r} cannot be used: give a number such as 0.7")
        if not isinstance(self.price, Price | None):
            raise SetupError(
                f"price={self.price!r} is not a Price: write Price(input=3, output=15)"
            )
        if not isinstance(self.thinking, int | None) or (self.thinking or 0) < 0:
            raise SetupError(
                f"thinking={self.thinking!r} cannot be used: give True, False or a number of "
                'tokens, and a level such as "high" as effort='
            )
        if not isinstance(self.effort, str | None):
            raise SetupError(f'effort={self.effort!r} cannot be used: give a level such as "high"')
        if self.cache not in (True, False, None, "always", "long", "short"):
            raise SetupError(
                f"cache={self.cache!r} cannot be used: give True, False, "
                '"always", "long" or "short"'
            )
        if not isinstance(self.guardrail, Guardrail | None):
            raise SetupError('guardrail= takes a Guardrail, such as Guardrail("abc123", "1")')
        for pair in self.safety.items():
            for word, known in zip(map(str, pair), (_HARMS, _THRESHOLDS), strict=True):
                if word.lower() not in known:
                    raise SetupError(f"safety= cannot hold {word!r}: {choices(word, known)}")
        if isinstance(self.stop, str):
            object.__setattr__(self, "stop", [self.stop])
