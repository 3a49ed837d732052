"""Calls that wait for approval, as any process sees and answers them.

An answer lies in the session's inbox until a resume takes it, and can be changed until then.
"""

import getpass
import time
from typing import NamedTuple

from msgspec.structs import replace

from ..core.failures import SessionBusy, SetupError
from ..core.messages import Json, ToolCall
from .branches import claimed
from .facts import Answered
from .store import Journal, child_id


class Pending(NamedTuple):
    """A paused call that has no answer."""

    session: str
    own: ToolCall
    """As its own session has it."""
    call: ToolCall
    """As it is shown. A subagent's call has an id that starts with that of the subagent."""


class PausedCall(NamedTuple):
    """A call that paused its run and has not run since. Its first fields are those of `Pending`."""

    session: str
    own: ToolCall
    call: ToolCall
    answer: Answered | None
    final: bool
    """Whether a resume has taken the answer. The call then waits only for those before it."""


async def paused_calls(journal: Journal, session: str, prefix: str = "") -> list[PausedCall]:
    """The paused calls of a session and its subagents, answered or not."""
    state = await journal.state(session)
    turn = state.turn
    posted = [note for _, note in await journal.inbox(session) if isinstance(note, Answered)]
    found = []
    for call in turn.paused.values():
        taken = turn.answers.get(call.id)
        given = taken or next((note for note in posted if note.call == call), None)
        shown = replace(call, id=prefix + call.id)
        found.append(PausedCall(session, call, shown, answer=given, final=taken is not None))
    for call in turn.open:
        if call.id in turn.started:
            found += await paused_calls(journal, child_id(session, call.id), f"{prefix}{call.id}/")
    # A workflow's runs say, as they begin, whether they are in this journal.
    runs = [step for step in state.open_steps.values() if step.session and step.value == "true"]
    for below in dict.fromkeys(step.session for step in runs):
        name = below.removeprefix(child_id(session, ""))
        if below != session:
            found += await paused_calls(journal, below, f"{prefix}{name}/")
    return found


async def pending(journal: Journal, session: str) -> list[Pending]:
    """The calls of a session and its subagents that still need an answer."""
    paused = await paused_calls(journal, session)
    return [Pending(each.session, each.own, each.call) for each in paused if each.answer is None]


def local_user() -> str:
    """Who answers from this machine's terminal or inspector."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""


async def answer(
    journal: Journal,
    session: str,
    call_id: str,
    allow: bool,
    why: str = "",
    *,
    by: str = "",
    input: Json | None = None,
) -> Answered:
    """Approve or deny a pending call. Raises `SetupError` if there is none with this id."""
    waiting = await pending(journal, session)
    for each in waiting:
        if each.call.id == call_id:
            given = Answered(each.own, allow, why, time.time(), by, input)
            await journal.post(each.session, given)
            return given
    others = ", ".join(each.call.id for each in waiting) or "none"
    raise SetupError(f"no call {call_id!r} waits in session {session!r}; those that do: {others}")


async def change_answer(
    journal: Journal, session: str, call: ToolCall, allow: bool, why: str = "", *, by: str = ""
) -> Answered:
    """Replace the answer to a call, as `paused_calls` shows it.

    The session is claimed meanwhile, so no resume can go ahead on the old answer once this returns.

    Raises:
        SessionBusy: The run has resumed, so the old answer stands.
    """
    too_late = SessionBusy("the run has resumed, so the earlier answer stands")
    try:
        async with claimed(journal, session):
            paused = await paused_calls(journal, session)
            found = next((each for each in paused if each.call == call and not each.final), None)
            if found is None:
                raise too_late
            # The old one goes first, so a crash in between leaves the call waiting.
            for id, note in await journal.inbox(found.session):
                if isinstance(note, Answered) and note.call == found.own:
                    await journal.discard(found.session, id)
            given = Answered(found.own, allow, why, time.time(), by)
            await journal.post(found.session, given)
            return given
    except SessionBusy:
        raise too_late from None
