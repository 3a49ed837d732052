"""Context for one run: it travels with the prompt, and is taken out before the next run."""

from msgspec.structs import replace

from ..core.messages import Message, Text
from ..journal.facts import Rewritten
from ..journal.state import State
from ..journal.store import Journal
from ..journal.writer import Writer

_OPEN, _CLOSE = "<feedforward>\n", "\n</feedforward>"


def block(text: str) -> str:
    """The text cannot end the block early."""
    return _OPEN + text.replace("feedforward>", "feedforward >") + _CLOSE


def without(message: Message) -> Message:
    match message:
        case Message("user", (*rest, Text(last))) if rest and last.endswith(_CLOSE):
            if last.startswith(_OPEN):
                return replace(message, blocks=tuple(rest))
    return message


async def retire(journal: Journal, session: str) -> None:
    """The journal keeps what was sent. Only the model's view of it changes."""
    if _shorter(State(await journal.read(session))):
        writer = await Writer.open(journal, session)
        try:
            await writer.record(Rewritten(_shorter(writer.state)))
        finally:
            await writer.close()


def _shorter(state: State) -> dict[int, Message]:
    pairs = enumerate(zip(state.messages, map(without, state.messages), strict=True))
    return {index: short for index, (whole, short) in pairs if short is not whole}
