"""Finding runs again by the labels that they were started with."""

from dataclasses import replace
from typing import Any

from ..core.result import Result
from .facts import Began
from .state import State
from .store import Journal


async def labelled_runs(journal: Journal, session: str) -> dict[str, Result[Any]]:
    """What each of a session's runs came to, by its label. The last run is the last here too."""
    state = State(keep_calls=True)
    found: dict[str, Result[Any]] = {}

    def keep() -> None:
        run = state.run
        if run.prompts:
            result = state.result(session, run.reason or "crashed", run.calls)
            found.pop(run.label, None)
            found[run.label] = replace(result, messages=list(result.messages))

    for entry in await journal.read(session, whole=True):
        if type(entry.fact) is Began and not entry.fact.resumed:
            keep()
        state.apply(entry)
    keep()
    return found
