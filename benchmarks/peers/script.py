"""What the mock model says. The prompt "Play NAME." chooses it:

    loop-N        one call of `echo` a reply until the request holds N results, then "done"
    stream-N      a text of N deltas, four characters each
    bigargs-KB    one call of `echo` with KB * 1024 characters, then "done"

A name may start with wait-MS- (a pause before each reply), then gap-MS- (between events).
"""

import random
import re
import string
from functools import cache
from typing import NamedTuple, Self

PATTERN = r"(?:wait-(\d+)-)?(?:gap-(\d+)-)?(loop|stream|bigargs)-(\d+)"
RESULT_BYTES = 2048


class Script(NamedTuple):
    wait: float
    gap: float
    calls: tuple[str, ...]
    """The text that each reply but the last passes to `echo`."""
    deltas: tuple[str, ...]
    """The last reply."""

    @classmethod
    @cache
    def named(cls, name: str) -> Self:
        wait, gap, kind, size = re.findall(PATTERN, name)[0]
        pauses = int(wait or 0) / 1000, int(gap or 0) / 1000
        if kind == "stream":
            return cls(*pauses, (), _words(int(size)))
        if kind == "loop":
            return cls(*pauses, tuple(f"step {step}" for step in range(int(size))), ("done",))
        return cls(*pauses, ("".join(_words(int(size) * 256)),), ("done",))


def result_line(text: str) -> str:
    """The start of each line of the tool's result, the same in any encoding of it."""
    return f"{text[:12]}: a line of output"


def result(text: str) -> str:
    return (f'{result_line(text)}, with "quotes" to escape\n' * 50)[:RESULT_BYTES]


def _words(count: int) -> tuple[str, ...]:
    """Varied, so that no repetition guard trips."""
    choices = random.Random(count).choices
    return tuple("".join(choices(string.ascii_lowercase, k=3)) + " " for _ in range(count))
