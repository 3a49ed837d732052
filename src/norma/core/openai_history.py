"""Messages from a history that was stored in any of OpenAI's formats.

That is Chat Completions, with its older `function_call` and its custom tools, and the items of the
Responses API. What cannot be carried over is an error, and never an empty message.
"""

import base64
import binascii
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from .arguments import make_call
from .failures import SetupError
from .messages import (
    ContentBlock,
    Json,
    Media,
    Message,
    Status,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from .openai_format import ERROR_PREFIX
from .text import clean_json

_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")


def from_openai(items: Iterable[Message | Mapping[str, Any]]) -> list[Message]:
    """Norma's messages, from dicts in OpenAI's formats or from its SDK's objects.

    It also reads the older `function_call` and role `function`, custom tool calls (as a call with
    one argument, `input`), and the messages, calls and outputs of the Responses API, whose
    reasoning items are left out. `history=` takes all of these too.

    Args:
        items: The history. Norma's own messages may be mixed in, as they are or by `to_dict()`.

    Raises:
        SetupError: An item cannot be read. The message gives its index.
    """
    history = _HistoryReader()
    for index, item in enumerate(items):
        try:
            history.read(item)
        except (KeyError, TypeError, AttributeError, ValueError, binascii.Error) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise SetupError(f"history[{index}] is not an OpenAI chat message: {cause}") from None
    return history.messages


class _HistoryReader:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._names: dict[str, str] = {}
        """The tool of each call so far, by its id."""
        self._unanswered: dict[str, str] = {}
        """The same, for the calls of the latest reply that have no result yet."""
        self._made_ids = 0

    def read(self, given: Any) -> None:
        if isinstance(given, Message):
            return self._add(given)
        item = _plain(given)
        if "blocks" in item:
            return self._add(msgspec.convert(item, Message))
        kind = None if "role" in item else item.get("type")
        if kind in _CALL_ITEMS:
            call = self._call(item.get("call_id"), item)
            self._add(Message("assistant", (call,)), joins=self._is_replying())
        elif kind in _RESULT_ITEMS:
            self._add(self._result(item["call_id"], None, _parts(item["output"])))
        elif kind is None:
            # The Responses API gives one reply as several items.
            is_piece = item.get("type") == "message" and item["role"] == "assistant"
            follows_call = self._is_replying() and bool(self._unanswered)
            self._add(self._message(item), joins=is_piece and follows_call)
        elif kind != "reasoning":  # That is left out, as only the model that wrote it can read it.
            raise ValueError(f"it has no 'role', and its type is {kind!r}")
        return None

    def _is_replying(self) -> bool:
        return bool(self.messages) and self.messages[-1].role == "assistant"

    def _add(self, message: Message, *, joins: bool = False) -> None:
        if message.role == "assistant" and not joins:
            self._unanswered.clear()
        for call in message.calls:
            self._names[call.id] = self._unanswered[call.id] = call.name
        for result in message.results:
            self._unanswered.pop(result.call_id, None)
        if joins or (message.results and self.messages and self.messages[-1].results):
            message = Message(message.role, self.messages.pop().blocks + message.blocks)
        self.messages.append(message)

    def _message(self, item: Json) -> Message:
        content = item.get("content")
        if content in (None, ""):
            content = item.get("refusal") or (item.get("audio") or {}).get("transcript")
        parts = _parts(content)
        match item["role"]:
            case "system" | "developer":
                return Message("system", parts)
            case "user":
                return Message("user", parts)
            case "assistant":
                return self._reply(item, parts)
            case "tool" | "function":
                name = item.get("name") or item.get("tool_name")
                id = item.get("tool_call_id") if name else item["tool_call_id"]
                return self._result(id, name, parts)
        raise ValueError(f"its role is {item['role']!r}, not system, user, assistant or tool")

    def _reply(self, item: Json, parts: tuple[Text | Media, ...]) -> Message:
        blocks: list[ContentBlock] = list(parts)
        for call in item.get("tool_calls") or ():
            blocks.append(self._call(call.get("id"), call.get("custom") or call["function"]))
        if item.get("function_call") and not item.get("tool_calls"):
            blocks.append(self._call(None, item["function_call"]))
        if isinstance(reasoning := item.get("reasoning_content"), str):
            blocks.insert(0, Thinking(reasoning, {"field": "reasoning_content"}))
        if not blocks and item.get("audio"):
            raise ValueError("it is only audio: give its transcript as its content")
        return Message("assistant", tuple(blocks))

    def _call(self, id: object, called: Json) -> ToolCall:
        if id is None:
            self._made_ids += 1
            id = f"stored_call_{self._made_ids}"
        arguments = called.get("arguments") or ""
        if "input" in called and not arguments:  # A custom tool takes one text.
            arguments = {"input": called["input"]}
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        return make_call(_text(id), _text(called["name"]), arguments)

    def _result(self, id: object, name: str | None, parts: tuple[Text | Media, ...]) -> Message:
        if id is None:
            id = next((key for key, tool in self._unanswered.items() if tool == name), None)
        if id is None:  # Older programs often stored a result without its call.
            return Message("user", (Text(f"The function {name} returned:"), *parts), synthetic=True)
        id, text = _text(id), Message("user", parts).text
        media = tuple(part for part in parts if isinstance(part, Media))
        bare = text.removeprefix(ERROR_PREFIX)
        status: Status = "ok" if bare == text else "error"
        return Message("user", (ToolResult(id, self._names.get(id, ""), bare, status, media),))


def _plain(item: Any) -> Any:
    """Programs written for OpenAI's SDK keep its reply objects among their dicts."""
    if hasattr(item, "model_dump"):
        return item.model_dump()
    if not isinstance(item, Mapping):
        raise TypeError(f"it is a {type(item).__name__}, not a dict with a role and content")
    plain = clean_json(dict(item))
    if plain.get("tool_calls"):
        plain["tool_calls"] = list(map(_plain, plain["tool_calls"]))
    if plain.get("function_call"):
        plain["function_call"] = _plain(plain["function_call"])
    return plain


def _parts(content: object) -> tuple[Text | Media, ...]:
    if content is None:
        return ()
    if isinstance(content, str):
        return (Text(content),)
    if isinstance(content, list | tuple) and all(
        isinstance(part, Mapping) and "type" in part for part in content
    ):
        return tuple(map(_read_part, content))
    raise TypeError("its content is neither text nor a list of parts: json.dumps makes text")


def _read_part(part: Json) -> Text | Media:
    match part["type"]:
        case "text" | "input_text" | "output_text":
            return Text(_text(part["text"]))
        case "refusal":
            return Text(_text(part["refusal"]))
        case "image_url" | "input_image":
            image = part["image_url"]
            return _read_media(image if isinstance(image, str) else image["url"], "image/*", None)
        case "file" | "input_file":
            file = part.get("file", part)
            source = file.get("file_url") or file["file_data"]
            return _read_media(source, "application/pdf", file.get("filename"))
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
