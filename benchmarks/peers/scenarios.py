"""What is run, which figures are taken from it, and Norma's target for each."""

from typing import NamedTuple

PEERS = ("agno", "pydantic-ai", "openai-agents", "langchain", "strands")
CLIENTS = ("norma", *PEERS, "floor")
WITH_SQLITE = ("norma", "agno", "openai-agents", "langchain")
WARM_UP = ("wait-30-loop-3", "stream-20")
"""The wait lets writes in the background land before the database is looked into."""


class Figure(NamedTuple):
    label: str
    reading: str
    """A key of the readings that `worker.py` prints, or that `measure.py` adds."""
    scale: float
    target: float | None = None
    """How many times better than the best peer Norma should be."""


class Scenario(NamedTuple):
    script: str
    figures: tuple[Figure, ...]
    warm_up: tuple[str, ...] = WARM_UP
    repeats: int = 1
    """Runs one after another, for a script too short to time alone."""
    sessions: int = 1
    """Runs at once."""
    sqlite: bool = False


def _loop(calls: int, target: float, repeats: int = 1) -> Scenario:
    figure = Figure(f"{calls} turns, CPU ms a turn", "cpu", 1e3 / (calls + 1) / repeats, target)
    return Scenario(f"loop-{calls}", (figure,), repeats=repeats)


SCENARIOS = {
    "cold": Scenario(
        "stream-1",
        (
            Figure("Cold start, wall ms", "wall", 1e3, 2.5),
            Figure("Cold start, CPU ms", "all_cpu", 1e3),
        ),
        warm_up=(),
    ),
    "loop-10": _loop(10, 3, repeats=5),
    "loop-100": _loop(100, 5),
    "loop-500": _loop(500, 10),
    "burst": Scenario("stream-8000", (Figure("Burst, CPU µs a delta", "cpu", 1e6 / 8000, 3),)),
    "paced": Scenario(
        "gap-1-stream-1000", (Figure("1 ms apart, CPU µs a delta", "cpu", 1e6 / 1000, 2),)
    ),
    "arguments": Scenario("bigargs-200", (Figure("200 KB of arguments, CPU ms", "cpu", 1e3, 5),)),
    "sessions": Scenario(
        "wait-50-loop-5",
        (
            Figure("200 sessions, CPU s", "cpu", 1, 4),
            Figure("200 sessions, peak MB", "memory", 2**-20, 1),
        ),
        sessions=200,
    ),
    "sqlite": Scenario(
        "loop-100",
        (
            Figure("SQLite, CPU ms a turn", "cpu", 1e3 / 101, 4),
            Figure("SQLite, bytes on disk", "disk", 1, 1),
        ),
        sqlite=True,
    ),
}
