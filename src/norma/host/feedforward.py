"""Context for one run: it travels with the prompt, and is taken out before the next run."""

from msgspec.structs import replace

from ..core.messages import Message, Text
from ..journal.facts import Rewritten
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


def apart(message: Message) -> tuple[str, str]:
    """A recorded prompt's own text, and its feedforward."""
    texts = [each.text for each in message.blocks if type(each) is Text] or [""]
    return texts[0], "" if without(message) is message else texts[-1][len(_OPEN) : -len(_CLOSE)]


async def retire(writer: Writer, start: int) -> None:
    """From message `start` on. The journal keeps what was sent: only the model's view changes."""
    pairs = enumerate(writer.state.messages[start:], start)
    if shorter := {n: short for n, whole in pairs if (short := without(whole)) is not whole}:
        await writer.record(Rewritten(shorter))
