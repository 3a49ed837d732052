"""One module for each client, with `connect(setup)`: a context that yields `run(prompt, seen)`.

Every client gets the same tool and no system prompt, keeps its defaults except for limits on
turns, reuses one connection pool, and hands its streamed text and tool results to `seen`.
Each run is a new conversation.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

MODEL = "mock"
KEY = "dummy"
MAX_TURNS = 10_000


class Setup(NamedTuple):
    url: str
    echo: Callable[[str], Any]
    mutating: bool
    database: str | None


class Seen:
    """What the consumer of one run's events received."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.results = 0


Run = Callable[[str, Seen], Awaitable[None]]
