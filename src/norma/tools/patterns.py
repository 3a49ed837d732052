"""Compiling a regular expression that a model wrote, in bounded time and memory."""

import re
from collections.abc import Callable

import regex

from ..core.failures import ToolError

MAX_PATTERN = 10_000
MAX_NESTING = 50
MAX_UNROLLED = 100_000
"""`regex` writes out what a count repeats, so `(a{999}){999}` would take a million steps."""

_TOKEN = re.compile(
    r"\\[xpPNuU]\{[^}]*\}|\\.|\{\s*(\d+)[\d\s,]*\}|\[\^?+\]?+(?:\\.|[^\]])*+\]|.", re.S
)


def compile_pattern(
    pattern: str, flags: int = 0, rewrite: Callable[[str], str] = str
) -> regex.Pattern[str]:
    """`rewrite` turns another dialect into that of `regex`."""
    if len(pattern) > MAX_PATTERN:
        raise ToolError(f"a pattern has at most {MAX_PATTERN:,} characters: search in parts")
    try:
        _check_size(pattern)
        return regex.compile(rewrite(pattern), flags, cache_pattern=False)
    except (regex.error, ValueError, RecursionError) as error:
        raise ToolError(
            f"the pattern is not a valid regular expression: {error}. "
            r"To match any of ( ) [ ] { } . * + ? | ^ $ itself, put \ before it"
        ) from None


def _check_size(pattern: str) -> None:
    groups, last = [0], 0  # The size so far of each open group, and that of the latest item.
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[1] or token[0] == "+":
            # An open end adds one more copy.
            copies = max(int(token[1] or 1) + ("," in token[0] or not token[1]), 1)
            groups[-1] += last * (copies - 1)
            last *= copies
        elif not token[0].isspace():  # In verbose mode, a count may stand apart.
            last = 1
            groups[-1] += 1
        if len(groups) > MAX_NESTING + 1 or sum(groups) > MAX_UNROLLED:
            raise ToolError(
                f"a pattern has at most {MAX_NESTING} levels of groups, and {MAX_UNROLLED:,} items "
                "once its counts are multiplied out: simplify it"
            )
