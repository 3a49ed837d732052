"""What a server's refusal says about the form of request that it would take.

A refusal costs nothing, so a request is sent again in the form that it suggests. The words of a
refusal can mislead, so a `Model` keeps a lesson only once a request in that form has worked.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ..core.failures import ModelError
from .errors import without_echo


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


ABOUT_LIMIT = _words(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens")
ABOUT_OLD_THINKING = _words(r"signature|thinking.{0,3} block|encrypted|\brs_")

_NAMES = {
    "stream_options": _words(r"stream_options"),
    "schema": _words(
        r"response_?format|schema|output_?config(?!\W{1,3}effort)|text\.format|grammar"
        r"|mime.?type|structured"
    ),
    "tool_choice": _words(r"tool.?choice|function.?calling.?config|forc\w+ tool"),
    "temperature": _words(r"temperature"),
    "top_p": _words(r"top.?p\b"),
    "top_k": _words(r"top.?k\b"),
    "min_p": _words(r"min.?p\b"),
    "presence_penalty": _words(r"presence|(?<![a-z_])penalt"),
    "frequency_penalty": _words(r"frequency|(?<![a-z_])penalt"),
    "repetition_penalty": _words(r"repe(tition|at).penalty"),
    "stop": _words(r"\bstop(\b|_?seq)"),
    "effort": _words(r"effort|thinking.?level"),
    "thinking": _words(r"think|budget|effort|reasoning(?!_content)"),
    "cache": _words(r"cache.?(control|point)|caching|prompt.?cache"),
}
"""What can be left out of a request, and the words by which a server would name it."""

_NEWER_LIMIT_NAME = _words(r"use \W{0,2}max_completion_tokens")
_STRICT_TURNS = _words(r"after role .{1,2}tool|with a length of 9")
_USUAL_LIMITS = (32_000, 16_384, 8192, 4096)


@dataclass(frozen=True)
class Lessons:
    """How the requests to one server differ from what the catalog would have them be."""

    without: frozenset[str] = frozenset()
    """The settings that it refuses, and also "schema", "tool_choice" and "stream_options"."""
    output: int | None = None
    """The largest output limit that it takes."""
    newer_limit_name: bool = False
    strict_turns: bool = False
    old_thinking: Literal["optional", "required", "refused"] = "optional"
    """What it says of `reasoning_content` in the history."""
    responses: bool = False
    """Whether it serves this model over Responses, and not over Chat Completions."""

    def and_also(self, other: "Lessons") -> "Lessons":
        """Both sets together. Where they differ, the other's stand."""
        learned = {name: value for name, value in vars(other).items() if value != vars(_NONE)[name]}
        learned["without"] = self.without | other.without
        return replace(self, **learned)

    def on_form(self, complaint: str) -> "Lessons":
        """With what a complaint says of how Chat Completions is spoken."""
        if _NEWER_LIMIT_NAME.search(complaint):
            return replace(self, newer_limit_name=True)
        if _STRICT_TURNS.search(complaint):
            return replace(self, strict_turns=True)
        if "reasoning_content" in complaint:
            is_lacking = re.search(r"missing|must be passed", complaint, re.IGNORECASE)
            return replace(self, old_thinking="required" if is_lacking else "refused")
        return self

    def on_options(self, complaint: str, sent: list[str]) -> Iterator["Lessons"]:
        """Without one of the options that were sent, for each that a complaint names."""
        for name, words in _NAMES.items():
            if name in sent and words.search(complaint):
                yield replace(self, without=self.without | {name})

    def on_limit(self, complaint: str, sent: int) -> "Lessons":
        """With the output limit that a complaint about it names, or else the next usual one."""
        if not ABOUT_LIMIT.search(complaint):
            return self
        named = map(int, re.findall(r"(?<![\w.-])\d{4,7}(?![\w-])", complaint))
        most = max((number for number in named if 1024 <= number < sent), default=None)
        most = most or usual_limit_below(sent)
        return self if most is None else replace(self, output=most)


_NONE = Lessons()


def affordable(error: ModelError, sent: int) -> int | None:
    """The output limit that an account's credit or rate limit would let through just now."""
    if found := re.search(r"can only afford (\d{1,9})", error.body):
        return int(found[1])
    found = re.search(r"too large.{0,200}Limit (\d{1,9}), Requested (\d{1,9})", error.body)
    if found is None:
        return None
    return (sent - (int(found[2]) - int(found[1]))) // 2  # Half is left for the asks that follow.


def usual_limit_below(limit: int) -> int | None:
    """The next output limit to try on a server that does not say which it takes."""
    return next((usual for usual in _USUAL_LIMITS if usual < limit), None)


def complaint_of(error: ModelError) -> str:
    """What the server said, less any quotation of the request."""
    return without_echo(error.body)
