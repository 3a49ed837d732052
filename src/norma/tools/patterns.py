"""Regular expressions that a model wrote, compiled and matched in bounded time and memory."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import regex

from ..core.failures import ToolError

MAX_PATTERN = 10_000
MAX_NESTING = 50
MAX_UNROLLED = 100_000
"""`regex` writes out what a count repeats, so `(a{999}){999}` would be a million items."""

CLASS = r"\[\^?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]?"
"""Matches a class of characters in a pattern, closed or not."""

_COUNT = r"\{\s*(\d+)[\d\s,]*\}"
_TOKEN = re.compile(rf"\\[xpPNuU]\{{\w*\}}|\\.|{_COUNT}|{CLASS}|.", re.S)
_COMMENTED = re.compile(r"\(\?(?:#|\w*x)")


def compile_pattern(
    pattern: str, flags: int = 0, rewrite: Callable[[str], str] = str
) -> regex.Pattern[str]:
    """`rewrite` turns another dialect into that of `regex`."""
    if len(pattern) > MAX_PATTERN:
        raise ToolError(f"a pattern has at most {MAX_PATTERN:,} characters: search in parts")
    try:
        if _is_too_large(pattern):
            raise ToolError(
                f"a pattern has at most {MAX_NESTING} levels of groups, and {MAX_UNROLLED:,} items "
                "once its counts are multiplied out: simplify it"
            )
        return regex.compile(rewrite(pattern), flags, cache_pattern=False)
    except (regex.error, ValueError, RecursionError) as error:
        raise ToolError(
            f"the pattern is not a valid regular expression: {error}. "
            r"To match any of ( ) [ ] { } . * + ? | ^ $ itself, put \ before it"
        ) from None


@contextmanager
def matching() -> Iterator[None]:
    """Explain why `regex` gave up."""
    try:
        yield
    except TimeoutError:
        raise ToolError("the pattern takes too long to match: simplify it") from None
    except MemoryError:
        raise ToolError("the pattern takes too much memory to match: simplify it") from None


def _is_too_large(pattern: str) -> bool:
    if _COMMENTED.search(pattern):  # A comment can hide what a count applies to.
        counts = (int(count) + 1 for count in re.findall(_COUNT, pattern))
        if math.prod(counts) * len(pattern) > MAX_UNROLLED:
            return True
    groups, last = [0], 0  # The size so far of each open group, and that of the latest item.
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[1] or token[0] == "+":
            is_range = token[0] == "+" or "," in token[0]
            copies = max(int(token[1] or 1) + is_range, 1)
            groups[-1] += last * (copies - 1)
            last *= copies
        else:
            last = 1
            groups[-1] += 1
        if len(groups) > MAX_NESTING + 1 or sum(groups) > MAX_UNROLLED:
            return True
    return False
