"""The rules of each family of models.

A name gets the rules of the first row whose pattern is found in it. Each family lists its older
models first, and ends with a row that takes any other name: so a model that is newer than this
table gets its family's newest rules.

The facts are from the vendors' SDKs and documentation, pydantic-ai's model profiles and
LiteLLM's price table.
"""

import re
from dataclasses import replace
from functools import lru_cache

from .rules import (
    PENALTIES,
    TEMPERATURE_AND_KIN,
    ImageRules,
    ModelRules,
    SamplingRules,
    SearchRules,
    ThinkingRules,
)

_TO_HIGH = ("low", "medium", "high")
_TO_XHIGH = (*_TO_HIGH, "xhigh")
_TO_MAX = (*_TO_XHIGH, "max")
_ALWAYS = ThinkingRules(by_default=True, off=None, efforts=_TO_MAX, budget=None)


def _thinks(rules: ModelRules, **changes: object) -> ModelRules:
    """The same rules, but for some of those on thinking."""
    assert rules.thinking is not None
    return replace(rules, thinking=replace(rules.thinking, **changes))  # type: ignore[arg-type]


_CLAUDE = ModelRules(
    family="claude",
    provider="anthropic",
    thinking=_ALWAYS,
    sampling=SamplingRules(never=TEMPERATURE_AND_KIN),
    images=ImageRules("squares", most=4784),
    search=SearchRules(fee=0.01, passes=10, limit_is_for_each_pass=True, may_wait=True),
    output=128_000,
    top_speed=400,
    has_regional_rate=True,
    cache_write=1.25,
    long_cache_write=2,
    long_cache_in_clouds=True,
    takes_cache_marks=True,
    current_api_on_bedrock=True,
    cites=True,
    result_status=True,
)
_CLAUDE_4_6 = replace(
    _CLAUDE,
    thinking=ThinkingRules(efforts=(*_TO_HIGH, "max"), budget=range(1024, 128_000)),
    sampling=SamplingRules(not_while_thinking=TEMPERATURE_AND_KIN, temperature_or_top_p=True),
    images=ImageRules("squares", most=1700),
    current_api_on_bedrock=False,
)
_CLAUDE_4_5 = replace(_thinks(_CLAUDE_4_6, efforts=(), adaptive=False), output=64_000)
_CLAUDE_4 = replace(_CLAUDE_4_5, long_cache_in_clouds=False)
_CLAUDE_3 = replace(_CLAUDE_4, thinking=None, output=8192, has_regional_rate=False)
_OFF_UP_TO_HIGH = _thinks(_CLAUDE, off="disabled", top_effort_when_off="high")
_NO_MINOR = r"(?![-.]?\d{1,2}(?!\d))"
_CLAUDES = [
    (
        r"claude-3-(haiku|sonnet|opus|5-sonnet)",
        replace(_CLAUDE_3, output=4096, takes_cache_marks=False, cites=False),
    ),
    (r"claude-3[-.]5", _CLAUDE_3),
    (rf"claude-opus-4([-.][01]\b|{_NO_MINOR})", replace(_CLAUDE_4, output=32_000)),
    (r"claude-opus-4[-.]5\b", _thinks(_CLAUDE_4_5, efforts=_TO_HIGH)),
    (r"claude-\w+-4[-.]6\b", _CLAUDE_4_6),
    (r"claude-\w+-4[-.][78]\b", _thinks(_CLAUDE, by_default=False, off="disabled")),
    (r"claude-\w+-4[-.]5\b", _CLAUDE_4_5),
    (r"claude-(3|4|\w+-4)\b", _CLAUDE_4),
    (rf"claude-sonnet-5{_NO_MINOR}", _thinks(_CLAUDE, off="disabled")),
    (rf"claude-opus-5{_NO_MINOR}", _OFF_UP_TO_HIGH),
    (r"claude-sonnet-5[-.]5\b", _thinks(_OFF_UP_TO_HIGH, off="between_tools")),
    (r"claude-haiku-5[-.]5\b", replace(_OFF_UP_TO_HIGH, top_speed=800)),
    (r"claude-haiku", replace(_CLAUDE, top_speed=800)),
    (r"claude", _CLAUDE),
]

_GPT = ModelRules(
    family="gpt",
    provider="openai",
    thinking=_ALWAYS,
    sampling=SamplingRules(not_while_thinking=("temperature", "top_p", "stop", *PENALTIES)),
    images=ImageRules("patches", each=1.2, most=30_000),
    search=SearchRules(fee=0.01, results=128_000),
    output=128_000,
    top_speed=400,
    has_regional_rate=True,
    cache_write=1.25,
    cache_seconds=1800,
    caches_instructions=False,
    newer_limit_name=True,
    chat_tools_while_thinking=False,
)
_GPT_6 = replace(_GPT, caches_instructions=True)
_GPT_5_6 = _thinks(_GPT_6, off="none")
_GPT_5_5 = replace(_thinks(_GPT_5_6, efforts=_TO_XHIGH), cache_write=None, cache_seconds=300)
_GPT_5_2 = _thinks(_GPT_5_5, by_default=False)
_TILED = ImageRules("tiles", base=85, each=170)
_O_SERIES = replace(
    _thinks(_GPT_5_5, off=None, efforts=_TO_HIGH),
    images=_TILED,
    output=100_000,
    chat_tools_while_thinking=True,
)
_GPT_5 = replace(_thinks(_O_SERIES, efforts=("minimal", *_TO_HIGH)), output=128_000)
_GPT_4 = replace(_O_SERIES, thinking=None, output=16_384, newer_limit_name=False)
_GPTS = [
    (r"gpt-oss", ModelRules(thinking=replace(_ALWAYS, efforts=_TO_HIGH))),
    (r"gpt-4o-mini", replace(_GPT_4, images=ImageRules("tiles", base=2833, each=5667))),
    (r"gpt-4o", _GPT_4),
    (r"gpt-4\.1", replace(_GPT_4, output=32_768)),
    (r"gpt-[34]", replace(_GPT_4, output=4096)),
    (r"(^|[/.:])o[134]\b", _O_SERIES),
    (r"gpt-5[.\d]*-chat", replace(_thinks(_GPT_5, efforts=("medium",)), output=16_384)),
    (r"gpt-5\.[2-5]-pro", _thinks(_GPT_5_5, off=None, efforts=("medium", "high", "xhigh"))),
    (r"gpt-5(?![.\d])", _GPT_5),
    (r"gpt-5\.1\b", replace(_thinks(_GPT_5_2, efforts=_TO_HIGH), images=_TILED)),
    (r"gpt-5\.[2-4]\b", _GPT_5_2),
    (r"gpt-5\.5\b", _GPT_5_5),
    (r"gpt-5\.6\b|gpt-6-(sol|luna)|gpt-6\.1-terra", _GPT_5_6),
    (r"gpt-6(\.1)?(?![.\d])", _GPT_6),
    (r"\bgpt-\d", _GPT),
]

_GEMINI = ModelRules(
    family="gemini",
    provider="gemini",
    thinking=replace(_ALWAYS, efforts=_TO_XHIGH),
    sampling=SamplingRules(never=(*TEMPERATURE_AND_KIN, *PENALTIES)),
    images=ImageRules("flat", base=2240, page=1120),
    search=SearchRules(fee=0.014, has_limit=False),
    output=1_048_576,
    has_regional_rate=True,
)
_GEMINI_3_8 = replace(_thinks(_GEMINI, efforts=_TO_HIGH), output=65_536)
_GEMINI_3_5 = _thinks(_GEMINI_3_8, efforts=("minimal", *_TO_HIGH))
_GEMINI_3 = replace(_GEMINI_3_5, sampling=SamplingRules())
_GEMINI_2_5 = replace(
    _GEMINI_3,
    thinking=ThinkingRules(by_default=True, efforts=(), budget=range(512, 24_577)),
    images=ImageRules("crops", base=1120, each=258, page=1120),
    search=SearchRules(fee=0.035, has_limit=False, fee_is_for_each_ask=True),
    has_regional_rate=False,
    schema_with_tools=False,
)
_GEMINIS = [
    (r"^(models/)?gemini-2\.5-pro$", replace(_GEMINI_3_8, answered_by="gemini-3.8-flash")),
    (r"^(models/)?gemini-2\.5-flash$", replace(_GEMINI_3_5, answered_by="gemini-3.5-flash-lite")),
    (r"gemini-2\.5-flash-lite", _thinks(_GEMINI_2_5, by_default=False)),
    (r"gemini-2\.5-pro", _thinks(_GEMINI_2_5, off=None)),
    (r"gemini-2\.5", _GEMINI_2_5),
    (r"gemini-[12]\b", replace(_GEMINI_2_5, thinking=None, output=8192)),
    (r"gemini-3(\.1)?-pro", _thinks(_GEMINI_3, efforts=_TO_HIGH)),
    (r"gemini-3\.1-flash-lite", _thinks(_GEMINI_3, by_default=False)),
    (r"gemini-3(\.1)?-", _GEMINI_3),
    (r"gemini-3\.5-flash-lite", _thinks(_GEMINI_3_5, by_default=False)),
    (r"gemini-3\.[56]\b", _GEMINI_3_5),
    (r"gemini-3\b|gemini-.*-latest", _GEMINI_3_8),
    (r"gemini-4-(argon|carbon)", _thinks(_GEMINI, efforts=_TO_HIGH)),
    (r"gemini-helium", _thinks(_GEMINI_3_8, off="disabled", efforts=("minimal", *_TO_XHIGH))),
    (r"gemini", _GEMINI),
]

_DEEPSEEK = ModelRules(
    family="deepseek",
    provider="deepseek",
    thinking=replace(_ALWAYS, off="disabled", efforts=("low", "high", "max"), has_switch=True),
    output=393_216,
    top_speed=800,
    wants_thinking_back=True,
)
_OLDER_DEEPSEEK = ModelRules(family="deepseek", wants_thinking_back=True)
_GROK = ModelRules(
    family="grok",
    thinking=replace(_ALWAYS, efforts=_TO_HIGH),
    sampling=SamplingRules(never=("stop", *PENALTIES)),
    limit_bounds_bill=False,
)
_MISTRAL = ModelRules(family="mistral", strict_turns=True)
_FIXED_GRID = ImageRules(base=4 * 1601)
_LLAMA = ModelRules(family="llama", results_stand_alone=True)
_NOVA = ModelRules(family="nova", takes_cache_marks=True, result_status=True, output=64_000)
_OTHERS = [
    (r"deepseek.(r1|reasoner)", replace(_OLDER_DEEPSEEK, thinking=replace(_ALWAYS, efforts=()))),
    (r"deepseek.(chat|coder|v[1-3]|llm|vl|ocr)", _OLDER_DEEPSEEK),
    (r"deepseek", _DEEPSEEK),
    (r"grok-.*non-reasoning", replace(_GROK, thinking=None, sampling=SamplingRules())),
    (r"grok-(3|4\.3\b|latest)", _thinks(_GROK, off="none")),
    (r"\bgrok", _GROK),
    (r"pixtral", replace(_MISTRAL, images=_FIXED_GRID, results_stand_alone=True)),
    (r"(mi[sx]|code|dev|magi|mini)s?tral", _MISTRAL),
    (r"llama.*vision|llama3-2", replace(_LLAMA, images=_FIXED_GRID)),
    (r"llama", _LLAMA),
    (r"\bnova-(micro|lite|pro|premier)", replace(_NOVA, thinking=None, output=10_000)),
    (r"\bnova\b", _NOVA),
    (r"thinking", ModelRules(thinking=ThinkingRules(by_default=True, off=None))),
]

TABLE = [(r"embed", ModelRules(embeds=True)), *_CLAUDES, *_GPTS, *_GEMINIS, *_OTHERS]

DEAREST_IMAGES = (_CLAUDE.images, _GPT.images, _GEMINI_2_5.images)
"""For a model of no known family, an image is held at the dearest of these."""

_VARIANTS: list[tuple[str, dict[str, object]]] = [
    (r":online$|-search|deep-research", {"has_fees": True}),
    (
        r"-image|nano-banana|-omni|genie-|audio|-tts|realtime|-live\b",
        {"makes_media": True},
    ),
    (r"gpt-.*-(luna|mini|nano)\b", {"top_speed": 800}),
    (r"-spark|-fast\b", {"top_speed": None}),
]
"""What a part of a name says, in any family. Every row that matches applies."""

_SMALL_GPTS = {"-nano": 2.46, "-mini": 1.72}
"""They count more tokens for each patch of an image, and never count tiles."""


@lru_cache(maxsize=512)
def rules_for(model: str) -> ModelRules:
    """The rules of a model, under any provider's spelling of its name.

    Args:
        model: Such as "claude-sonnet-5-6", "anthropic/claude-sonnet-5.6" or
            "global.anthropic.claude-sonnet-5-6".
    """
    name = model.lower()
    rules = next((rules for pattern, rules in TABLE if re.search(pattern, name)), ModelRules())
    for pattern, changes in _VARIANTS:
        if re.search(pattern, name):
            rules = replace(rules, **changes)  # type: ignore[arg-type]
    if rules.family == "gpt" and "4o" not in name:
        for size, each in _SMALL_GPTS.items():
            if size in name:
                most = rules.images.most or 1536
                rules = replace(rules, images=ImageRules("patches", each=each, most=most))
    return rules
