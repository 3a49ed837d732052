"""The facts that can be known of a model. The defaults are those of a model that nobody listed."""

from dataclasses import dataclass
from typing import Literal

EFFORTS = {
    "minimal": 512,
    "low": 2048,
    "medium": 8192,
    "high": 24_576,
    "xhigh": 49_152,
    "max": 98_304,
}
"""The levels of effort, lowest first, each with the budget in tokens that it is nearest to."""

TEMPERATURE_AND_KIN = ("temperature", "top_p", "top_k")
PENALTIES = ("presence_penalty", "frequency_penalty")


@dataclass(frozen=True)
class ThinkingRules:
    """How a model's thinking is set."""

    by_default: bool = False
    """Whether it thinks when the request does not say."""
    off: Literal["disabled", "between_tools", "none"] | None = "disabled"
    """Its API's word for no thinking. None if it always thinks."""
    efforts: tuple[str, ...] | None = None
    """The levels that it takes, lowest first. None if they are unknown."""
    top_effort_when_off: str | None = None
    """The highest level that it takes while it does not think."""
    budget: range | None = range(1, 1 << 31)
    """The budgets in tokens that it takes. None if it takes none."""
    adaptive: bool = True
    """Whether it can be left to choose how long to think."""
    has_switch: bool = False
    """Whether Chat Completions turns it on and off by a `thinking` field."""


@dataclass(frozen=True)
class SamplingRules:
    """The sampling settings that a model refuses, or ignores."""

    never: tuple[str, ...] = ()
    not_while_thinking: tuple[str, ...] = ()
    temperature_or_top_p: bool = False
    """Whether it refuses the two together."""


@dataclass(frozen=True)
class ImageRules:
    """How an image counts as tokens. `models/media.py` has the formulas."""

    formula: Literal["squares", "tiles", "patches", "crops", "flat", "unknown"] = "unknown"
    base: int = 0
    """Tokens for any image. Under the unknown formula, the least that one is held at."""
    each: float = 1
    """Tokens for each tile or patch."""
    most: int = 0
    """The squares or patches at which the provider shrinks the image."""
    page: int | None = None
    """Tokens for the picture of a PDF's page, where its size does not matter."""


@dataclass(frozen=True)
class SearchRules:
    """What a provider's own web search costs, and what the provider limits by itself."""

    fee: float
    """Dollars for each search, where no price says."""
    has_limit: bool = True
    """Whether a request can say how many searches there may be."""
    fee_is_for_each_ask: bool = False
    """Whether an ask that searches pays one fee, however often it does."""
    passes: int | None = None
    """How often the model may run in one request. None for once, and once more for each search."""
    limit_is_for_each_pass: bool = False
    """Whether each of those may write up to the output limit."""
    results: int | None = None
    """The most tokens of results that the model is shown. None if only its window bounds them."""
    may_wait: bool = False
    """Whether a reply can end with a search that is run at the start of the next request."""
    guide: int = 8192
    """Tokens that the provider adds to explain the tool, with room to spare."""


@dataclass(frozen=True)
class ModelRules:
    """What one model takes, refuses and bills."""

    family: str = ""
    provider: str = ""
    """Whose own API serves it under its bare name."""
    thinking: ThinkingRules | None = ThinkingRules()
    """None if it cannot think."""
    sampling: SamplingRules = SamplingRules()
    images: ImageRules = ImageRules()
    search: SearchRules | None = None
    """None if it is not known what its provider's web search costs."""
    embeds: bool = False
    """Whether it makes embeddings, and so is billed for input alone."""

    output: int | None = None
    """The largest output limit that it takes."""
    limit_bounds_bill: bool = True
    """False if thinking or calls are billed beyond the output limit."""
    top_speed: int | None = None
    """Tokens a second that it does not exceed, with room to spare."""
    has_fees: bool = False
    """Whether it runs searches or other tools that are billed apart."""
    makes_media: bool = False
    """Whether its output can be pictures or sound, which cost many times as much a token."""
    answered_by: str | None = None
    """The model that its provider answers with, and bills, now that this one is retired."""
    has_regional_rate: bool = False
    """Whether it costs more where it is kept to a region than where it is served globally."""

    cache_write: float | None = None
    """What a write to its cache costs, as a multiple of the input rate."""
    long_cache_write: float | None = None
    """The same, for the cache that lasts an hour."""
    long_cache_in_clouds: bool = False
    """Whether Bedrock and Vertex have that cache for it too."""
    cache_seconds: int = 300
    """How long its usual cache lasts from its last use."""
    takes_cache_marks: bool = False
    caches_instructions: bool = True
    """False if Responses' `instructions` are billed uncached, unlike a developer message."""

    newer_limit_name: bool = False
    """Whether Chat Completions must name the limit `max_completion_tokens`."""
    chat_tools_while_thinking: bool = True
    """False if only Responses gives it tools while it thinks."""
    schema_with_tools: bool = True
    strict_turns: bool = False
    """Whether call ids must be nine letters or digits, and no user may speak after a tool."""
    wants_thinking_back: bool = False
    """Whether each earlier call must come with `reasoning_content`, even if that is empty."""
    current_api_on_bedrock: bool = False
    """Whether Bedrock serves it under Anthropic's current API version."""
    cites: bool = False
    """Whether Bedrock shows it a PDF's scans and charts, if citations are on."""
    result_status: bool = False
    """Whether Bedrock takes a `status` in its tools' results."""
    results_stand_alone: bool = False
    """Whether Bedrock lets nothing share a turn with its tools' results."""
