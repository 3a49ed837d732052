"""Calls that wait for approval, as any process sees and answers them."""

from typing import NamedTuple

from msgspec.structs import replace

from ..core.failures import SetupError
from ..core.messages import ToolCall
from .facts import Answered
from .store import Journal, child_id


class Pending(NamedTuple):
    session: str
    own: ToolCall
    """As its own session has it."""
    call: ToolCall
    """As it is shown. A subagent's call has an id that starts with that of the subagent."""


async def pending(journal: Journal, session: str, prefix: str = "") -> list[Pending]:
    turn = (await journal.state(session)).turn
    posted = [note.call for _, note in await journal.inbox(session) if isinstance(note, Answered)]
    found = [
        Pending(session, call, replace(call, id=prefix + call.id))
        for call in turn.pending
        if call not in posted
    ]
    for call in turn.open:
        if call.id in turn.started:
            found += await pending(journal, child_id(session, call.id), f"{prefix}{call.id}/")
    return found


async def answer(journal: Journal, session: str, call_id: str, allow: bool, why: str = "") -> None:
    waiting = await pending(journal, session)
    for each in waiting:
        if each.call.id == call_id:
            return await journal.post(each.session, Answered(each.own, allow, why))
    others = ", ".join(each.call.id for each in waiting) or "none"
    raise SetupError(f"no call {call_id!r} waits in session {session!r}; those that do: {others}")
