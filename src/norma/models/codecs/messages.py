"""Anthropic's Messages."""

from collections.abc import Collection
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from ...core import schemas
from ...core.arguments import make_call
from ...core.failures import Refused, SetupError
from ...core.messages import (
    ContentBlock,
    Json,
    Media,
    Message,
    SearchBlock,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from ..attachments import is_image
from ..draft import Draft, DraftPart
from ..errors import stream_error
from ..request import CachePlan, Request, SearchSettings
from . import searches
from .base import (
    LOOK_BACK,
    Codec,
    Reader,
    cache_mark,
    decode,
    decode_event,
    in_base64,
    latest,
    objects,
    present,
    stop_for,
    to_text,
    tokens,
    tool_choice,
)

_STOPS = {
    **dict.fromkeys(["end_turn", "tool_use", "stop_sequence"], "end"),
    **dict.fromkeys(["stop", "tool_calls"], "end"),  # Gateways pass on OpenAI's words.
    **dict.fromkeys(["max_tokens", "length"], "length"),
    "pause_turn": "paused",
    **dict.fromkeys(["refusal", "content_filter"], "refused"),
    "model_context_window_exceeded": "overflow",
    "schema_enforcement_failed": "error",
}
_LEAST_BUDGET = 1024


def thinking_field(codec: Codec, max_tokens: int) -> Json | None:
    """Claude's `thinking`. A budget must leave some of the output limit for the answer."""
    tuning, rules = codec.tuning, codec.rules.thinking
    if tuning.budget:
        room = max_tokens - min(1024, max_tokens // 4)
        return {"type": "enabled", "budget_tokens": max(_LEAST_BUDGET, min(tuning.budget, room))}
    if tuning.switch is None:
        return None
    if tuning.switch:
        return {"type": "adaptive"}
    return {"type": "between_tools" if rules and rules.off == "between_tools" else "disabled"}


def check_room_to_think(codec: Codec) -> None:
    """Raise `SetupError` if the user's output limit is below Claude's least budget."""
    limit = codec.settings.max_tokens
    if codec.tuning.budget and limit is not None and limit <= _LEAST_BUDGET:
        raise SetupError(
            f"{codec.model} thinks for {_LEAST_BUDGET:,} tokens or more, which max_tokens={limit} "
            "leaves no room for: raise max_tokens, or give thinking=False"
        )


class MessagesCodec(Codec):
    """The Messages format, as Anthropic and compatible servers speak it."""

    path = "/v1/messages"
    count_path: str | None = "/v1/messages/count_tokens"
    counted = ("model", "system", "messages", "tools", "tool_choice", "thinking", "output_config")
    framing_tokens = 1024
    family = "claude"
    pauses = True
    has_budget = True
    sampling: ClassVar = {
        "temperature": "temperature",
        "top_p": "top_p",
        "top_k": "top_k",
        "stop": "stop_sequences",
    }

    def _sampling(self) -> Collection[str]:
        return ["stop"] if self.settings.thinking else self.sampling

    def _prepare(self) -> None:
        check_room_to_think(self)
        self.has_long_cache = self.rules.long_cache_in_clouds
        if type(self) is MessagesCodec:  # The clouds take less than Anthropic's own API.
            self.has_long_cache = self.rules.long_cache_write is not None
            if self.official:
                self.claude_image_mb = 10

    def headers(self, key: str | None) -> dict[str, str]:
        """The API's version, and the key in `x-api-key`."""
        version = self.version("2023-06-01") if self.official else "2023-06-01"
        return {"anthropic-version": version} | ({"x-api-key": key} if key else {})

    def version(self, older: str) -> str:
        """The current version of the API has no sampling settings."""
        return older if self.tuning.sampling.keys() - {"stop"} else "2026-10-21"

    def items(self, message: Message) -> list[Json]:
        """One message of content blocks."""
        return [{"role": message.role, "content": list(filter(None, map(_block, message.blocks)))}]

    def mark(self, items: list[Json], cache: CachePlan) -> bool:
        """Mark the last item's end, and the reply before it, from which the last mark is found."""
        for item in items[-2:]:
            blocks = [each for each in item["content"] if "thinking" not in each["type"]]
            is_long_reply = item is not items[-1] and len(item["content"]) > LOOK_BACK
            if blocks:
                blocks[0 if is_long_reply else -1] |= cache_mark(cache)
        return True

    def mark_shared(self, prompt: Json, cache: CachePlan) -> None:
        """Mark the last of the shared blocks."""
        prompt["content"][: cache.shared][-1].update(cache_mark(cache))

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """A streaming request. With caching on, its tools and system prompt are marked."""
        settings, setup = self.settings, request.setup
        mark = cache_mark(request.cache) if settings.cache and request.cache.setup else {}
        tools = [
            present(name=t["name"], description=t["description"], input_schema=t["schema"])
            for t in setup.functions
        ]
        search = setup.search
        if search is not None:
            tools.append(searches.claude_tool(search))
        if tools:
            tools[-1] |= mark
        strict = request.output and schemas.strict(request.output)
        config = present(effort=self.tuning.effort, format=strict and _format(strict))
        body: Json = {"model": self.model, "stream": True, "max_tokens": max_tokens}
        body |= self.sampled | present(
            thinking=thinking_field(self, max_tokens),
            output_config=config or None,
            tools=tools,
            tool_choice=tool_choice(
                request,
                none={"type": "none"},
                any={"type": "any"},
                named=lambda name: {"type": "tool", "name": name},
                search={"type": "tool", "name": "web_search"},
            ),
            system=setup.system and [{"type": "text", "text": setup.system} | mark],
        )
        body["messages"] = items
        return body

    def search_objection(self, search: SearchSettings) -> str | None:
        """None, since it has a search that takes every setting."""
        return None

    def reader(self, draft: Draft) -> Reader:
        """A reader of Messages events."""
        return MessagesReader(draft)


def _format(schema: Json) -> Json:
    return {"type": "json_schema", "schema": schema}


def _block(block: ContentBlock) -> Json | None:
    if isinstance(block, Text):
        if block.replay and "citations" in block.replay:
            return {"type": "text", "text": block.text, "citations": block.replay["citations"]}
        return {"type": "text", "text": block.text}
    if isinstance(block, SearchBlock):
        return dict((block.replay or {}).get("block", {}))  # A copy, since it may get a mark.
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
        source = {"type": "base64", "media_type": media.mime, "data": in_base64(media)}
    return {"type": "image" if is_image(media) else "document", "source": source}


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    citation: Json | None = None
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
    guardrail: str | None = msgspec.field(default=None, name="amazon-bedrock-guardrailAction")


_events = msgspec.json.Decoder(_Event)
_KNOWN = ("message_", "content_block_", "error")


def _type_of(event: _Event) -> str:
    """For a server that names the type only on the `event:` line, which is not kept."""
    if event.delta is not None:
        return "message_delta" if event.delta.stop_reason or event.usage else "content_block_delta"
    if event.content_block is not None:
        return "content_block_start"
    if isinstance(event.message, dict):
        return "message_start"
    return "" if event.index is None else "content_block_stop"


class MessagesReader(Reader):
    """Reads a Messages reply, whose blocks are told apart by their index."""

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._parts: dict[int | None, DraftPart] = {}
        self._usage: Json = {}

    def event(self, data: bytes) -> None:
        """Apply one event to the draft. One of an unknown type is passed over."""
        if (event := decode_event(_events, data, _KNOWN)) is None:
            return
        kind, delta = event.type or _type_of(event), event.delta
        if event.guardrail == "INTERVENED":
            self.draft.stop = Refused("the guardrail stepped in: reword the task")
        if kind == "content_block_delta" and delta is not None:
            self._delta(event.index, delta)
        elif event.error or kind == "error":
            raise stream_error(event.error or event.message)
        elif kind == "content_block_start":
            self._start(event.index, event.content_block or {})
        elif kind == "content_block_stop":
            if (part := self._parts.get(event.index)) and part.kind == "call":
                self.draft.close(part)
            elif part is not None:
                self._end_searching(part)
        elif kind == "message_start":
            self.begin()
            self._usage = dict(event.message.get("usage") or {})
            self.draft.region = self._usage.get("inference_geo")
            if tokens(self._usage, "input_tokens") > 0:  # Some gateways know it only at the end.
                self.draft.prompt_usage = _usage(self._usage)
        elif kind == "message_delta":
            self._stop(delta or _Delta(), event.usage)
        elif kind == "message_stop":
            self.done = True
            self.draft.stop = "end"

    def whole(self, body: bytes) -> None:
        """Read a complete message, as if each of its blocks had streamed in one piece."""
        message = decode(objects, body)
        if message.get("error"):
            raise stream_error(message["error"])
        for index, block in enumerate(message["content"]):
            self._start(index, block)
            self._end_searching(self._parts[index])
        reason = message.get("stop_reason") or "end_turn"
        delta = _Delta(stop_reason=reason, stop_details=message.get("stop_details"))
        self._stop(delta, message.get("usage"))

    def _start(self, index: int | None, block: Json) -> None:
        match block.get("type"):
            case "tool_use":
                part = self.draft.open("call", block.get("id") or "", block.get("name") or "")
                if block.get("input"):
                    self.draft.add(part, to_text(block["input"]))
            case "thinking" | "redacted_thinking":
                part = self.draft.open("thinking")
                part.replay = {"redacted": block["data"]} if "data" in block else None
            case "text":
                part = self.draft.open("text")
                for citation in block.get("citations") or ():
                    self._keep_citation(part, citation)
            case "server_tool_use" if block.get("name") == "web_search":
                part = self.draft.begin_search()
                part.replay = block
            case searches.CLAUDE_RESULT:
                self.draft.add_search(searches.claude_result(block))
                part = self.draft.parts[-1]
            case _:  # Such as another of the provider's own tools.
                part = DraftPart("other")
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
        elif delta.citation:
            self._keep_citation(self._parts[index], delta.citation)
        if delta.signature:
            self.draft.count(len(delta.signature))
            part = self._parts[index]
            part.replay = {"signature": (part.replay or {}).get("signature", "") + delta.signature}

    def _keep_citation(self, part: DraftPart, citation: Json) -> None:
        if citation.get("type") == "web_search_result_location":
            self.draft.count(len(to_text(citation)))
            part.replay = part.replay or {"citations": []}
            part.replay["citations"].append(citation)

    def _end_searching(self, part: DraftPart) -> None:
        """A search's query, and the text that a citation is for, are whole once their block is."""
        kept = part.replay
        if kept is None:
            return
        if part.kind == "text":
            for citation in kept["citations"]:
                self.draft.cite(part, searches.claude_citation(citation, part.text))
        elif part.kind == "search" and part.search is None:
            call = make_call(kept["id"], kept["name"], part.text or to_text(kept.get("input")))
            if call.fault is None:  # Else the output limit has cut it.
                self.draft.add_search(searches.claude_call(kept | {"input": call.input}), part)

    def _stop(self, delta: _Delta, usage: Json | None) -> None:
        latest(self._usage, usage)
        if delta.stop_reason:
            why = (delta.stop_details or {}).get("explanation") or ""
            self.draft.stop = stop_for(delta.stop_reason, _STOPS, why)
            self.draft.expects_call = delta.stop_reason in ("tool_use", "tool_calls")
        if usage and "output_tokens" in usage and self.draft.stop is not None:
            total = sum(map(_usage, self._usage.get("iterations") or [self._usage]), Usage())
            billed = tokens(self._usage.get("server_tool_use"), "web_search_requests")
            self.draft.report(replace(total, searches=billed))
            self.draft.tier = self._usage.get("service_tier")
            self.draft.region = self._usage.get("inference_geo")


def _usage(usage: Json) -> Usage:
    read = tokens(usage, "cache_read_input_tokens")
    written = tokens(usage, "cache_creation_input_tokens")
    return Usage(
        input=tokens(usage, "input_tokens") + read + written,
        output=tokens(usage, "output_tokens"),
        cache_read=read,
        cache_write=written,
        cache_write_1h=tokens(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
        reasoning=tokens(usage.get("output_tokens_details"), "thinking_tokens"),
    )
