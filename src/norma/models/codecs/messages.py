"""Anthropic's Messages."""

import base64
import re
from typing import Any

import msgspec

from ...core import schemas
from ...core.messages import Block, Json, Media, Message, Text, Thinking, ToolCall, Usage
from .. import media as sizes
from ..draft import Draft, Part
from ..errors import stream_error
from ..request import Request
from .base import Codec, Reader, decode, present, stop_for

_STOPS = {
    **dict.fromkeys(["end_turn", "tool_use", "stop_sequence"], "end"),
    "max_tokens": "length",
    "pause_turn": "paused",
    "refusal": "refused",
    "model_context_window_exceeded": "overflow",
    "schema_enforcement_failed": "error",
}
_MARK = {"cache_control": {"type": "ephemeral"}}
_COUNTED = ("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config")


class Messages(Codec):
    path = "/v1/messages"
    count_path: str | None = "/v1/messages/count_tokens"
    framing_tokens = 1024
    legal_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def items(self, message: Message) -> list[Json]:
        return [{"role": message.role, "content": list(filter(None, map(_block, message.blocks)))}]

    def mark(self, items: list[Json]) -> list[Json]:
        for item in items[-2:]:
            if "thinking" not in item["content"][-1]["type"]:
                item["content"][-1] |= _MARK
        return items

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        settings, setup = self.settings, request.setup
        mark = _MARK if settings.cache else {}
        tools = [
            present(name=t["name"], description=t["description"], input_schema=t["schema"])
            for t in setup.tools
        ]
        if tools:
            tools[-1] |= mark
        strict = request.output and schemas.strict(request.output)
        config = present(effort=settings.effort, format=strict and _format(strict))
        body: Json = {"model": self.model, "stream": True, "max_tokens": max_tokens}
        body |= present(
            stop_sequences=settings.stop,
            thinking=self._thinking(),
            output_config=config or None,
            tools=tools,
            tool_choice={"type": "none"} if tools and not request.may_call else None,
            system=setup.system and [{"type": "text", "text": setup.system} | mark],
        )
        if not settings.thinking:
            body |= present(temperature=settings.temperature, top_p=settings.top_p)
        body["messages"] = items
        return body

    def _thinking(self) -> Json | None:
        if self.thinking_tokens:
            return {"type": "enabled", "budget_tokens": self.thinking_tokens}
        thinking = self.settings.thinking
        return None if thinking is None else {"type": "adaptive" if thinking else "disabled"}

    def count_body(self, body: Json) -> Json:
        return {key: body[key] for key in _COUNTED if key in body}

    def reader(self, draft: Draft) -> Reader:
        return MessagesReader(draft)

    def media_tokens(self, media: Media) -> int:
        return sizes.claude_tokens(media)


def _format(schema: Json) -> Json:
    return {"type": "json_schema", "schema": schema}


def _block(block: Block) -> Json | None:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    if isinstance(block, Media):
        return _media(block)
    if isinstance(block, ToolCall):
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
    if isinstance(block, Thinking):
        replay = block.replay or {}
        if "redacted" in replay:
            return {"type": "redacted_thinking", "data": replay["redacted"]}
        if "signature" in replay:
            return {"type": "thinking", "thinking": block.text, "signature": replay["signature"]}
        return None
    text = {"type": "text", "text": block.text}
    content = [text, *map(_media, block.media)] if block.media else block.text
    result = {"type": "tool_result", "tool_use_id": block.call_id, "content": content}
    return result | {"is_error": True} if block.is_error else result


def _media(media: Media) -> Json:
    source = {"type": "url", "url": media.url}
    if media.data is not None:
        data = base64.b64encode(media.data).decode()
        source = {"type": "base64", "media_type": media.mime, "data": data}
    return {"type": "image" if media.mime.startswith("image/") else "document", "source": source}


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int | None = None
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Any = None
    usage: Json | None = None
    error: Any = None


_events = msgspec.json.Decoder(_Event)
_bodies = msgspec.json.Decoder(Json)


class MessagesReader(Reader):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._parts: dict[int | None, Part] = {}
        self._usage: Json = {}

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":  # Gateways add it.
            return
        event = decode(_events, data)
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta is not None:
            self._delta(event.index, delta)
        elif event.error or kind == "error":
            raise stream_error(event.error or event.message)
        elif kind == "content_block_start":
            self._start(event.index, event.content_block or {})
        elif kind == "content_block_stop":
            if (part := self._parts.get(event.index)) and part.kind == "call":
                self.draft.close(part)
        elif kind == "message_start":
            self._usage = dict(event.message.get("usage") or {})
        elif kind == "message_delta":
            self._stop(delta or _Delta(), event.usage)
        elif kind == "message_stop":
            self.done = True
            self.draft.stop = self.draft.stop or "end"

    def whole(self, body: bytes) -> None:
        message = decode(_bodies, body)
        if message.get("error"):
            raise stream_error(message["error"])
        for index, block in enumerate(message["content"]):
            self._start(index, block)
        reason = message.get("stop_reason") or "end_turn"
        delta = _Delta(stop_reason=reason, stop_details=message.get("stop_details"))
        self._stop(delta, message.get("usage"))

    def _start(self, index: int | None, block: Json) -> None:
        match block.get("type"):
            case "tool_use":
                part = self.draft.open("call", block.get("id") or "", block.get("name") or "")
                if block.get("input"):
                    self.draft.add(part, msgspec.json.encode(block["input"]).decode())
            case "thinking" | "redacted_thinking":
                part = self.draft.open("thinking")
                part.replay = {"redacted": block["data"]} if "data" in block else None
            case "text":
                part = self.draft.open("text")
            case _:  # Such as a tool that the provider runs itself.
                part = Part("other")
        self._parts[index] = part
        first = _Delta(block.get("text"), None, block.get("thinking"), block.get("signature"))
        self._delta(index, first)

    def _delta(self, index: int | None, delta: _Delta) -> None:
        if delta.text:
            self.draft.text(delta.text)
        elif delta.partial_json:
            self.draft.add(self._parts[index], delta.partial_json)
        elif delta.thinking:
            self._parts[index] = self.draft.thinking(delta.thinking)
        if delta.signature:
            part = self._parts[index]
            part.replay = {"signature": (part.replay or {}).get("signature", "") + delta.signature}

    def _stop(self, delta: _Delta, usage: Json | None) -> None:
        self._usage |= {key: value for key, value in (usage or {}).items() if value is not None}
        if delta.stop_reason:
            why = (delta.stop_details or {}).get("explanation") or ""
            self.draft.stop = stop_for(delta.stop_reason, _STOPS, why)
        if usage and "output_tokens" in usage and self.draft.stop is not None:
            total = sum(map(_usage, self._usage.get("iterations") or [self._usage]), Usage())
            self.draft.usage = total if total.input else None
            self.draft.tier = self._usage.get("service_tier")


def _usage(usage: Json) -> Usage:
    def tokens(name: str, within: Json = usage) -> int:
        return int(within.get(name) or 0)

    read, written = tokens("cache_read_input_tokens"), tokens("cache_creation_input_tokens")
    return Usage(
        input=tokens("input_tokens") + read + written,
        output=tokens("output_tokens"),
        cache_read=read,
        cache_write=written,
        cache_write_1h=tokens("ephemeral_1h_input_tokens", usage.get("cache_creation") or {}),
    )
