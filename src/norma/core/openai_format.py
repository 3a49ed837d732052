"""Messages as the dicts of OpenAI's Chat Completions, which most stores already hold."""

import base64
from collections.abc import Iterable

import msgspec

from .messages import Json, Media, Message, Text, ToolCall, ToolResult

ERROR_PREFIX = "Error: "
"""The format has no error flag, so a failed result says so in its text."""


def to_openai(messages: Iterable[Message]) -> list[Json]:
    """Messages as plain dicts in OpenAI's chat format, to store and to give back as `history=`.

    Thinking and signatures are left out: the format has no place for them.
    """
    return [item for message in messages for item in openai_items(message)]


def openai_items(message: Message) -> list[Json]:
    """One message as OpenAI's dicts. Each tool result gets its own, and thinking is dropped."""
    if message.role == "system":
        return [{"role": "system", "content": message.text}]
    if message.role == "assistant":
        item: Json = {"role": "assistant", "content": message.text}
        if calls := message.calls:
            item |= {"content": item["content"] or None, "tool_calls": list(map(_call, calls))}
        return [item]
    items: list[Json] = []
    parts: list[Text | Media] = []
    for block in message.blocks:
        if isinstance(block, ToolResult):
            items.append({"role": "tool", "tool_call_id": block.call_id, "content": said(block)})
            parts += block.media  # A tool message holds only text.
        elif isinstance(block, Text | Media):
            parts.append(block)
    if any(isinstance(part, Media) for part in parts):
        items.append({"role": "user", "content": list(map(_part, parts))})
    elif parts:
        items.append({"role": "user", "content": message.text})
    return items


def said(result: ToolResult) -> str:
    """A result's text, for a format that has no error flag."""
    return ERROR_PREFIX + result.text if result.is_error else result.text


def media_url(media: Media) -> str:
    """An attachment's link, or its bytes as a `data:` URL."""
    if media.data is None:
        return media.url or ""
    return f"data:{media.mime};base64,{base64.b64encode(media.data).decode()}"


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": msgspec.json.encode(call.input).decode()}
    return {"id": call.id, "type": "function", "function": function}


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.mime.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": media_url(part)}}
    file = {"filename": part.name or "document.pdf", "file_data": media_url(part)}
    return {"type": "file", "file": file}
