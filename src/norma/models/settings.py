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
    """What ends a reply that has gone wrong. None or False turns a guard off.

    Whatever is set here, an event, a line or a reply's content of over 16 MB, a stream of over 256
    MB and a reply of over 2,000 blocks fail as `too_large`.
    """

    first_token: float | None = 1200
    """Seconds to wait for the first output, or for a sign of life while a model thinks.

    It also covers the time in which Claude writes a call, since that holds each argument back until
    it is whole. During thinking each ping starts the wait anew, for as long as the output limit
    could last at 10 tokens a second.
    """
    stall: float | None = 180
    """Seconds without output after that.

    Gemini and Ollama are silent while they write a call, so raise it on slow hardware.
    """
    repetition: bool = True
    """Stop a reply that repeats one passage exactly, and thinking that goes round in circles.

    The repeats must fill 3,000 characters of prose, 10,000 of white space, or 65,536 of data or
    arguments. In thinking they may have small changes.
    """
    reasoning: int | None = None
    """Characters of thinking allowed before the answer starts."""
    leaked_calls: bool = True
    """Run calls that a model wrote into its text as markup, and take `<think>` for thinking.

    That is `<tool_call>` or `<function=...>` for an offered tool, outside code and quotations, in a
    reply with no real call. Markup that does not parse stays as text. A `<think>` block must open
    the reply, which is empty if that never closes.
    """
    truncation: bool = True
    """Fail as an overflow when a server reports far less input than it was sent.

    That is so for a local preset, and a server that names its window or stops at a power of two.
    From any other it is one warning in the log. A request with fewer bytes than the named window
    has tokens is never taken as cut, and a loss of under about a third of the first prompt can go
    unseen.

    A server that always reports 2,048 or 4,096 tokens looks like one that cuts there, until it has
    said the same of a prompt too short for it. Turn this off for such a server.
    """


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
    """The keyword arguments of `Model`. Whatever is left unset is not sent.

    A setting is put in each model's own terms. One that the model or its format does not take, such
    as `temperature` on a model that always thinks, is left out, with one warning on the `norma`
    logger. Of the settings for sampling, Responses has only `temperature` and `top_p`.
    """

    base_url: str | None = None
    """The server's address, if it is not the provider's own.

    With it, `openai:` speaks Chat Completions, until the server refuses that for the model.
    `ollama:` speaks Chat Completions if the address ends in `/v1`.
    """
    api_key: str | None = field(default=None, repr=False)
    """Left out, it comes from the provider's usual variable. For Vertex it is an access token."""
    price: Price | None = None
    """What the model costs, which is taken as the whole truth. Left out, it is the list price.

    For Claude, and GPT from 5.6 on, a price without `cache_write` gets 1.25 times its input rate
    for that. Where the bill could pass the list price, Norma does this:

    - A Vertex location other than `global`, and OpenAI's regional hosts, are priced 10% higher.
    - Anthropic, whose workspace may keep inference in the US, holds 10% more, and is charged that
      if the reply says so.
    - Under a cap, OpenRouter is sent the price as `provider.max_price`, and OpenAI is asked for the
      `default` tier, unless `extra` names another.
    - Grok, whose output limit leaves out its thinking and calls, holds its whole window at the
      output rate.
    - Under a cap, a price is needed for Azure, whose rate depends on the deployment; for Bedrock in
      GovCloud; and for a Bedrock model other than Claude outside `us-east-1`, `us-east-2` and
      `us-west-2`. With no cap the list price is shown, which may be too low.
    - Under a cap, a price must cover a guardrail, a field in `extra` that changes the rates, a tier
      with no listed price, and a model that makes images or sound.
    - A cap refuses Anthropic's `fallbacks`, OpenAI's reasoning mode `pro`, a model or a field in
      `extra` that searches the web by itself, and an `extra` that removes the output limit.
    """
    window: int | None = None
    """The context window in tokens. Left out, it comes from the price table or the server.

    A local server is asked for it after the first request.
    """
    max_tokens: int | None = None
    """A fixed output limit.

    Left out, the limit is what the model allows, or 64,000 if that is unknown, since a reply that
    is cut is paid for twice. If the money does not cover that, an ask that is alone gets three
    quarters of what is left, and runs that go together get even shares. A share is never below
    1,024 tokens or the size of a bounded answer, plus 2,000 for a model that thinks.

    A reply that such a share cuts is asked for once more, with all that is left. If that is too
    little, `OverBudget` says so. While a model of no known family reports no usage, capped asks try
    8,192 tokens first.
    """
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    stop: Sequence[str] = ()
    effort: str | None = None
    """How hard the model works: "minimal", "low", "medium", "high", "xhigh" or "max".

    A model gets the nearest level that it has, or else a budget of thinking.
    """
    thinking: bool | int | None = None
    """True lets the model decide how long to think, and False is the least that it allows.

    A number is a budget in tokens, which becomes the nearest effort where a model takes none.
    """
    cache: CacheSetting = True
    """What is written to the provider's prompt cache. True leaves that to Norma, which writes:

    - The tools and system prompt, unless the last three were each new; then, once one comes again.
    - The conversation, if the run has tools, is part of a session, or has had a reply. That is not
      so for a lone `ask` or a summary.
    - The first parts of a prompt, as in `[document, question]`, if another ask of this process had
      them lately, or starts at the same time. Before a short last part, also if a quarter of the
      last 20 such documents came again, or if it is the first and an `Agent` is given it.

    A session uses the cache that lasts an hour, which costs twice the input rate to write, while
    one of its last eight pauses was between five minutes and an hour. A new one starts on it if an
    eighth of the pauses, and at least two, were that long in this process's sessions with the same
    system prompt and tools. The hold covers that rate. Anthropic's API has that cache, and so have
    Bedrock and Vertex from Claude 4.5 on.

    - "always" writes the system prompt and all but a prompt's last part at first sight, for several
      questions about a document.
    - "long" does so for an hour, for conversations with long pauses. Norma cannot see the pauses of
      one that is given as `history=`.
    - "short" never uses the cache that lasts an hour.
    - False writes nothing, for asks that share nothing.

    OpenAI is sent a `prompt_cache_key` for each system prompt and set of tools. Gemini and DeepSeek
    cache by themselves, with no charge for a write.
    """
    stops_at_hang_up: bool | None = None
    """Whether billing stops when the connection closes. None goes by the provider.

    Anthropic, OpenAI, Azure and DeepSeek stop. There a reply that was cancelled, broke off or met a
    504 is charged for its prompt, plus 400 tokens for each second that it had and one second more,
    or 800 for the small, quick models. Elsewhere, and on a faster tier, it is charged all that was
    held.

    A relay that speaks Messages or Responses for such a model, under its maker's own name, is taken
    to pass the hang-up on: give False if yours reads to the end regardless. A Chat Completions
    server at another address could be anything, so it is taken not to. True allows a model of
    unknown speed 4,000 tokens a second.
    """
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields for the request's body, merged at any depth. None removes one."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """More headers for each request."""
    retries: int = 3
    """How often a failed request is tried again, before `fallback` is asked.

    - A 429, a 5xx, a reset, a stall, or a stream that breaks off or makes no sense is tried after
      `Retry-After`, else after 0.5, 1 and 2 s with jitter. A server's `x-should-retry` overrules
      this. While other asks get through, up to ten 429s use no retry.
    - A host that is unknown, refuses or is unreachable is tried again twice at most.
    - A bad key or certificate, no quota, or a wait of over 60 s or past the deadline goes to the
      fallback at once, or is a `ModelError` with its `category` and `status`.
    - After an empty reply, a loop or too much thinking, the model is told, and tries twice more.
    """
    fallback: Model | str | None = None
    """A model to go on with when this one fails."""
    pool: Pool | None = None
    """Limits of your own on how many asks go, and how fast."""
    guards: Guards = Guards()
    proxy: str | None = field(default=None, repr=False)
    """Left out, `HTTPS_PROXY` and `NO_PROXY` apply."""
    ca_file: str | os.PathLike[str] | None = None
    """Left out, certificates are checked against `SSL_CERT_FILE` or the system's trust store."""
    debug_log: str | os.PathLike[str] | None = None
    """A file, else `NORMA_DEBUG_LOG`, that gets each request's body and each chunk as JSON lines.

    Its mode is 0600. It holds the conversation, and no headers or keys.
    """
    region: str | None = None
    """The region on Bedrock or Vertex.

    Left out, Bedrock's is `AWS_REGION` or the profile's, and Vertex's is `GOOGLE_CLOUD_LOCATION` or
    `global`.
    """
    project: str | None = None
    """The project on Vertex. Left out, it is `GOOGLE_CLOUD_PROJECT`."""
    profile: str | None = None
    """The AWS profile, for Bedrock."""
    guardrail: Guardrail | None = None
    """For Bedrock, as in `Guardrail("id", "version", trace="enabled")`."""
    safety: Mapping[str, str] = field(default_factory=dict)
    """Gemini's threshold for each kind of harm, as in `{"harassment": "block_only_high"}`."""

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
