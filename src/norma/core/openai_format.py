"""Messages to and from the dicts of OpenAI's Chat Completions, which most stores already hold."""

import base64
import binascii
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from .arguments import make_call
from .failures import SetupError
from .messages import Block, Json, Media, Message, Text, Thinking, ToolCall, ToolResult
from .text import clean_json

_ERROR = "Error: "
"""The format has no error flag, so a failed result says so in its text."""


def to_openai(messages: Iterable[Message]) -> list[Json]:
    """Thinking and signatures are left out: the format has no place for them."""
    return [item for message in messages for item in openai_items(message)]


def openai_items(message: Message) -> list[Json]:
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
    return _ERROR + result.text if result.is_error else result.text


def media_url(media: Media) -> str:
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


def from_openai(items: Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    """Norma's own messages may be mixed in, and pass through as they are."""
    messages: list[Message] = []
    names: dict[str, str] = {}
    for index, item in enumerate(items):
        try:
            message = item if isinstance(item, Message) else _message(_plain(item), names)
        except (KeyError, TypeError, AttributeError, ValueError, binascii.Error) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise SetupError(f"history[{index}] is not an OpenAI chat message: {cause}") from None
        names |= {call.id: call.name for call in message.calls}
        if message.results and messages and messages[-1].results:
            message = Message("user", messages.pop().blocks + message.blocks)
        messages.append(message)
    return messages


def _plain(item: Any) -> Any:
    """Programs written for OpenAI's SDK keep its reply objects among their dicts."""
    if hasattr(item, "model_dump"):
        return item.model_dump()
    if not isinstance(item, Mapping):
        raise TypeError(f"it is a {type(item).__name__}, not a dict with a role and content")
    return clean_json(dict(item))


def _message(item: Json, names: dict[str, str]) -> Message:
    content = item.get("content")
    if content in (None, ""):
        content = item.get("refusal") or []
    if not isinstance(content, str) and not _is_parts(content):
        raise TypeError("its content is neither text nor a list of parts: json.dumps makes text")
    parts = [Text(content)] if isinstance(content, str) else list(map(_read_part, content))
    match item["role"]:
        case "system" | "developer":
            return Message("system", tuple(parts))
        case "user":
            return Message("user", tuple(parts))
        case "assistant":
            blocks: list[Block] = [*parts, *map(_read_call, item.get("tool_calls") or ())]
            if isinstance(reasoning := item.get("reasoning_content"), str):
                blocks.insert(0, Thinking(reasoning, {"field": "reasoning_content"}))
            return Message("assistant", tuple(blocks))
        case "tool":
            id, text = _text(item["tool_call_id"]), Message("user", tuple(parts)).text
            media = tuple(part for part in parts if isinstance(part, Media))
            bare = text.removeprefix(_ERROR)
            result = ToolResult(
                id, names.get(id, ""), bare, "ok" if bare == text else "error", media
            )
            return Message("user", (result,))
    raise ValueError(f"its role is {item['role']!r}, not system, user, assistant or tool")


def _is_parts(content: object) -> bool:
    return isinstance(content, list | tuple) and all(
        isinstance(part, Mapping) and "type" in part for part in content
    )


def _read_call(call: Json) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = msgspec.json.encode(arguments).decode()
    return make_call(_text(call["id"]), _text(function["name"]), arguments)


def _read_part(part: Json) -> Text | Media:
    match part["type"]:
        case "text" | "refusal" as kind:
            return Text(_text(part[kind]))
        case "image_url":
            image = part["image_url"]
            return _read_media(image if isinstance(image, str) else image["url"], "image/*", None)
        case "file":
            file = part["file"]
            return _read_media(file["file_data"], "application/pdf", file.get("filename"))
    raise ValueError(f"a part of type {part['type']!r} is not text, image_url or file")


def _read_media(url: str, mime: str, name: str | None) -> Media:
    if url.startswith(("http://", "https://")):
        return Media(mime, url=url, name=name)
    header, _, data = url.rpartition(",")
    mime = header.removeprefix("data:").partition(";")[0] or mime
    return Media(mime, base64.b64decode(data), name=name)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r} should be text")
    return value
