"""Context for one run: it travels with the prompt, and is taken out before the next run."""

from msgspec.structs import replace

from ..core.messages import Message, Text
from ..journal.facts import Rewritten
from ..journal.store import Journal
from ..journal.writer import Writer

_OPEN, _CLOSE = "<feedforward>\n", "\n</feedforward>"


def block(text: str) -> str:
    """The text cannot end the block early."""
    return _OPEN + text.replace("feedforward>", "feedforward >") + _CLOSE


def without(message: Message) -> Message:
    last = message.blocks[-1] if message.role == "user" and len(message.blocks) > 1 else None
    if type(last) is Text and last.text.endswith(_CLOSE) and last.text.startswith(_OPEN):
        return replace(message, blocks=message.blocks[:-1])
    return message


async def retire(journal: Journal, session: str) -> None:
    """The journal keeps what was sent. Only the model's view of it changes."""
    if await journal.about(session) is None:
        return
    writer = await Writer.open(journal, session)
    try:
        pairs = enumerate((each, without(each)) for each in writer.state.messages)
        if shorter := {index: short for index, (whole, short) in pairs if short is not whole}:
            await writer.record(Rewritten(shorter))
    finally:
        await writer.close()
