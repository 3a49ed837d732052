"""Telling the model what it may do, before it finds that out by being refused."""

from collections.abc import Sequence
from typing import Any

from ...core.messages import Message
from ...gateway.gateway import current
from ...permissions.situation import Situation
from ...system.threads import in_thread
from ...tools.context import Context
from ...tools.registry import Toolset

_LEAD = "<situation>"
_MODES = {
    "default": "Edits, and commands that change things, need approval unless a rule allows them.",
    "acceptEdits": "You may edit the project. Commands that change things may need approval.",
    "auto": "You may edit the project and run commands without asking.",
    "dontAsk": "Whatever no rule allows is denied.",
    "bypassPermissions": "Whatever no rule forbids is allowed.",
    "plan": "You are in plan mode. Look, change nothing, and then give your plan.",
}
_MOST_HOSTS = 10


class SituationNotes(Toolset):
    """Tells the model its mode, sandbox and network: first, and again whenever they change.

    Each note joins the conversation, so that the system prompt and its cache stay as they are.

    Args:
        attended: Whether a person is there to approve things.
    """

    def __init__(self, *, attended: bool) -> None:
        self._attended = attended

    async def notes(self, context: Context[Any], messages: Sequence[Message]) -> Sequence[str]:
        """The situation, unless that is what the model was last told."""
        gateway = current.get()
        granted = tuple(gateway.state.rules) if gateway else ()
        situation = await in_thread(context.permissions.situation, granted)
        now = describe(situation, attended=self._attended)
        told = (each.text for each in reversed(messages) if each.synthetic)
        last = next((text for text in told if text.startswith(_LEAD)), None)
        return () if now == last else (now,)


def describe(situation: Situation, *, attended: bool) -> str:
    """A situation in about 100 tokens, for a model."""
    sentences = [_MODES[situation.mode]]
    if not situation.sandboxed:
        sentences.append("Commands run on the user's machine, with no sandbox.")
    elif situation.mode == "plan":
        sentences.append("Any command may run, with the project read-only and no network.")
    else:
        sentences.append("Commands run in a sandbox, and write only in the project and $TMPDIR.")
        sentences.append(_network(situation, asks=attended and situation.mode != "dontAsk"))
    if not attended:
        sentences.append(
            "Nobody is here to approve or answer, and no process outlasts your answer."
        )
    return f"{_LEAD}{' '.join(sentences)}</situation>"


def _network(situation: Situation, *, asks: bool) -> str:
    if situation.network == "all":
        return "They have the network."
    if situation.network == "none":
        return "They have no network."
    hosts = ["package registries" if each == "registries" else each for each in situation.hosts]
    listed = ", ".join(hosts[:_MOST_HOSTS]) + " and others" * (len(hosts) > _MOST_HOSTS)
    reach = f"They can reach only {listed}." if hosts else "They have no network yet."
    host = "another host" if hosts else "a host"
    then = "the user is asked to allow it" if asks else "that is reported"
    return f"{reach} If you need {host}, try it once: the command fails at once, and {then}."
