"""Finding a run again by the label that it was started with."""

from .facts import Began
from .state import State
from .store import Journal


async def labelled_run(
    journal: Journal, session: str, label: str, *, quick: bool = False
) -> tuple[State | None, bool]:
    """The session as it stood at the end of that run, and whether that is still its last.

    Args:
        quick: Whether to look at the last run alone, whose earlier calls may then be missing.
    """
    if quick:
        last = await journal.state(session)
        is_it = bool(last.run.prompts) and last.run.label == label
        return (last if is_it else None), is_it
    state = State(keep_calls=True)
    for entry in await journal.read(session, whole=True):
        begins = type(entry.fact) is Began and not entry.fact.resumed
        if begins and state.run.prompts and state.run.label == label:
            return state, False
        state.apply(entry)
    is_it = bool(state.run.prompts) and state.run.label == label
    return (state if is_it else None), is_it
