"""Events for workflows, which any process may send, before or after the wait for one begins."""

import time

import msgspec

from ..core.failures import SetupError
from ..core.messages import MAX_FILE_BYTES, json_form
from ..core.shapes import Misfit, shape_of_schema
from ..core.text import one_line
from .facts import Sent, Stepped, WaitTerms
from .store import Journal

MAX_UNTAKEN = 1000


def check_event_name(name: object) -> None:
    """Raise `SetupError` unless this can name an event."""
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise SetupError(f"an event's name is one line of 1 to 200 characters, not {name!r:.80}")


async def awaited(journal: Journal, session: str) -> list[Stepped]:
    """The waits for events that have begun in a session, and have not ended."""
    steps = (await journal.state(session)).open_steps.values()
    return [step for step in steps if step.kind == "wait"]


async def send(journal: Journal, session: str, name: str, value: object = None) -> bool:
    """Leave an event for the session's workflow. It is kept until a wait of that name takes it.

    Gives whether such a wait has begun.

    Raises:
        SetupError: The session is unknown or has completed, or the value has no JSON form or does
            not fit the type that is awaited. Nothing was sent.
    """
    check_event_name(name)
    try:
        encoded = msgspec.json.encode(value, enc_hook=json_form)
    except (TypeError, ValueError, RecursionError) as error:
        raise SetupError(f"the event's value cannot be stored: {error}") from None
    if len(encoded) > MAX_FILE_BYTES:
        raise SetupError(f"the event's value is over {MAX_FILE_BYTES >> 20} MB: send its address")
    state = await journal.state(session)
    if state.run.reason == "completed":
        raise SetupError(f"{session!r} has completed, so nothing would take the event {name!r}")
    if len(await journal.inbox(session)) >= MAX_UNTAKEN:
        raise SetupError(f"{session!r} has {MAX_UNTAKEN:,} events that nothing has taken yet")
    waits = [s for s in state.open_steps.values() if s.kind == "wait" and s.name == name]
    if waits:
        _require_fit(waits[0], encoded)
    await journal.post(session, Sent(name, encoded.decode(), time.time()))
    return bool(waits)


def _require_fit(wait: Stepped, encoded: bytes) -> None:
    schema = msgspec.json.decode(wait.value, type=WaitTerms).schema
    try:
        if schema is not None:
            shape_of_schema(schema).read(msgspec.json.decode(encoded))
    except Misfit as misfit:
        why = one_line(str(misfit), 200)
        raise SetupError(f"that is not what the wait for {wait.name!r} takes: {why}") from None
