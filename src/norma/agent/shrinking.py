"""Ways to make a conversation smaller that need no model."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from ..core.messages import Block, Media, Message, Text, ToolCall, ToolResult
from ..core.text import keep_ends

CLEARED = "[This result was cleared to save room. Make the call again only if that is harmless.]"
_MEDIA_WEIGHT = 6000
_BLOCK_WEIGHT = 40
_KEPT_PROSE = 200

Shorten = Callable[[Message, Block], Block]


def weight(message: Message) -> int:
    """About how many bytes a message comes to. Bytes follow tokens in any script."""
    total = 0
    for block in message.blocks:
        if isinstance(block, ToolCall):
            total += len(msgspec.json.encode(block.input))
        elif isinstance(block, Media):
            total += _MEDIA_WEIGHT
        else:
            total += len(block.text) if block.text.isascii() else len(block.text.encode())
            if isinstance(block, ToolResult):
                total += _MEDIA_WEIGHT * len(block.media)
    return total + _BLOCK_WEIGHT * len(message.blocks)


def shortened(messages: Sequence[Message], shorten: Shorten) -> list[Message]:
    """A message that does not change stays the same object."""
    made = []
    for message in messages:
        blocks = tuple([shorten(message, block) for block in message.blocks])
        made.append(message if blocks == message.blocks else replace(message, blocks=blocks))
    return made


def clearing(applies: Callable[[ToolResult], bool], trim_prose: bool = False) -> Shorten:
    """What the user said is never touched, nor are Norma's own notes."""

    def shorten(message: Message, block: Block) -> Block:
        if isinstance(block, ToolResult):
            worthwhile = block.media or len(block.text) > len(CLEARED)
            return (
                replace(block, text=CLEARED, media=()) if worthwhile and applies(block) else block
            )
        prose = trim_prose and message.role == "assistant"
        if prose and isinstance(block, Text) and len(block.text) > 2 * _KEPT_PROSE:
            return Text(keep_ends(block.text, _KEPT_PROSE))
        return block

    return shorten


def clipping(characters: int) -> Shorten:
    """For the latest turns, when they alone are too large."""

    def shorten(message: Message, block: Block) -> Block:
        if isinstance(block, ToolResult) and len(block.text) > characters + 100:
            return replace(block, text=keep_ends(block.text, characters))
        if isinstance(block, ToolCall):
            input = {
                key: keep_ends(value, characters)
                if isinstance(value, str) and len(value) > characters + 100
                else value
                for key, value in block.input.items()
            }
            return replace(block, input=input)
        return block

    return shorten
