"""Ways to make a conversation smaller that need no model."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core.messages import ContentBlock, Media, Message, SearchBlock, Text, ToolCall, ToolResult
from ...core.text import keep_ends

CLEARED = "[This result was cleared to save room. Make the call again only if that is harmless.]"
_MEDIA_WEIGHT = 6000
_BLOCK_WEIGHT = 40
_KEPT_PROSE = 200

Shorten = Callable[[Message, ContentBlock], ContentBlock]


def weight(message: Message) -> int:
    """About how many bytes a message comes to. Bytes follow tokens in any script."""
    total = 0
    for block in message.blocks:
        if isinstance(block, ToolCall):
            total += len(msgspec.json.encode(block.input))
        elif isinstance(block, Media):
            total += _MEDIA_WEIGHT
        elif isinstance(block, SearchBlock):
            total += block.size
        else:
            total += len(block.text) if block.text.isascii() else len(block.text.encode())
            if isinstance(block, ToolResult):
                total += _MEDIA_WEIGHT * len(block.media)
    return total + _BLOCK_WEIGHT * len(message.blocks)


def has_media(message: Message) -> bool:
    """Whether a message has an attachment, of its own or in a tool's result."""
    blocks = message.blocks
    return any(isinstance(b, Media) or (isinstance(b, ToolResult) and b.media) for b in blocks)


def shortened(messages: Sequence[Message], shorten: Shorten) -> list[Message]:
    """The messages with `shorten` applied to each block. An unchanged one is the same object."""
    made = []
    for message in messages:
        blocks = tuple([shorten(message, block) for block in message.blocks])
        made.append(message if blocks == message.blocks else replace(message, blocks=blocks))
    return made


def clearing(applies: Callable[[ToolResult], bool], trim_prose: bool = False) -> Shorten:
    """A `Shorten` that clears the results for which `applies` is true.

    With `trim_prose` it cuts the model's long texts too. What the user said is never touched, nor
    are Norma's own notes.
    """

    def shorten(message: Message, block: ContentBlock) -> ContentBlock:
        if isinstance(block, ToolResult):
            worthwhile = block.media or len(block.text) > len(CLEARED)
            if worthwhile and applies(block):
                return replace(block, text=CLEARED, media=())
            return block
        prose = trim_prose and message.role == "assistant"
        if prose and isinstance(block, Text) and len(block.text) > 2 * _KEPT_PROSE:
            return Text(keep_ends(block.text, _KEPT_PROSE))
        return block

    return shorten


def clipping(characters: int) -> Shorten:
    """A `Shorten` that cuts long texts down to their ends, for latest turns that are too large."""

    def clip(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clip(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(clip, value))
        long = isinstance(value, str) and len(value) > characters + 100
        return keep_ends(value, characters) if long else value

    def shorten(message: Message, block: ContentBlock) -> ContentBlock:
        if isinstance(block, ToolResult):
            return replace(block, text=clip(block.text))
        if isinstance(block, ToolCall):
            return replace(block, input=clip(block.input))
        if isinstance(block, Text) and (message.synthetic or message.role == "assistant"):
            return replace(block, text=clip(block.text))
        return block

    return shorten
