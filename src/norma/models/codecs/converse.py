"""Bedrock's Converse, which serves any vendor's model."""

import hashlib
from collections.abc import Collection
from typing import Any, ClassVar

import msgspec

from ...core import schemas
from ...core.messages import (
    ContentBlock,
    Json,
    Media,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
)
from ...core.openai_format import said
from ..attachments import is_image
from ..aws_frames import AwsFrames
from ..draft import Draft, DraftPart
from ..errors import stream_error
from ..request import CachePlan, Request
from .base import (
    LOOK_BACK,
    Codec,
    Framing,
    Reader,
    decode,
    in_base64,
    objects,
    present,
    stop_for,
    to_text,
    tokens,
    tool_choice,
)
from .hosted import bedrock_path
from .messages import check_room_to_think, thinking_field

_STOPS = {
    **dict.fromkeys(["end_turn", "tool_use", "stop_sequence"], "end"),
    **dict.fromkeys(["guardrail_intervened", "content_filtered", "refusal"], "refused"),
    **dict.fromkeys(["malformed_model_output", "malformed_tool_use"], "error"),
    "max_tokens": "length",
    "model_context_window_exceeded": "overflow",
}
_BETWEEN = "Noted."
"""Keeps two turns of the user's apart, which Bedrock would join."""
_NO_TOOLS = {"name": "no_tools", "description": "Do not use.", "schema": {"type": "object"}}
"""Bedrock refuses a history with calls in it unless some tool is declared."""


class Converse(Codec):
    """The format of Bedrock's ConverseStream."""

    counted = ("messages", "system", "toolConfig", "additionalModelRequestFields")
    count_field = "inputTokens"
    framing_tokens = 1024
    takes_links = False
    has_budget = True
    sampling: ClassVar = {
        "temperature": "temperature",
        "top_p": "topP",
        "top_k": "top_k",
        "stop": "stopSequences",
    }

    def _sampling(self) -> Collection[str]:
        if not self._may_be_claude:
            return self.sampling.keys() - {"top_k"}
        return ["stop"] if self.settings.thinking else self.sampling

    @property
    def _may_be_claude(self) -> bool:
        return self.is_claude or self.model.startswith("arn:")  # A profile does not name its model.

    def _prepare(self) -> None:
        self.path = bedrock_path(self.model, "converse-stream")
        self.count_path = bedrock_path(self.model, "count-tokens")
        self.is_claude = self._may_be_claude
        self._caches = self.settings.cache and self.rules.takes_cache_marks
        self.has_long_cache = self.rules.long_cache_in_clouds
        self._cites = self.rules.cites
        self._has_status = self.rules.result_status
        self._top_k = self.sampled.pop("top_k", None)
        if self.is_claude:
            check_room_to_think(self)

    def items(self, message: Message) -> list[Json]:
        """One message, or three where results may not share one with other content."""
        content = list(filter(None, map(self._block, message.blocks)))
        if self._cites:  # Bedrock allows no citations inside a result, so those PDFs come after.
            content += (self._media(m) for r in message.results for m in r.media if not is_image(m))
        has_document = any("document" in each for each in content)
        if has_document and not message.text:
            content.append({"text": "(attached)"})
        results = [each for each in content if "toolResult" in each]
        rest = [each for each in content if "toolResult" not in each]
        must_part = self.rules.results_stand_alone or (has_document and self.is_claude)
        if results and rest and must_part:
            between = {"role": "assistant", "content": [{"text": _BETWEEN}]}
            return [
                {"role": "user", "content": results},
                between,
                {"role": "user", "content": rest},
            ]
        return [{"role": message.role, "content": content}]

    def _block(self, block: ContentBlock) -> Json | None:
        if isinstance(block, Text):
            return {"text": block.text}
        if isinstance(block, Media):
            return self._media(block)
        if isinstance(block, ToolCall):
            return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": block.input}}
        if isinstance(block, Thinking):
            replay = block.replay or {}
            if "redacted" in replay:
                return {"reasoningContent": {"redactedContent": replay["redacted"]}}
            thought = {"text": block.text, "signature": replay.get("signature")}
            return (
                {"reasoningContent": {"reasoningText": thought}} if thought["signature"] else None
            )
        if not isinstance(block, ToolResult):
            return None
        text = block.text if self._has_status else said(block)
        inside = [self._media(m) for m in block.media if is_image(m) or not self._cites]
        result = {"toolUseId": block.call_id, "content": [{"text": text}, *inside]}
        if block.is_error and self._has_status:
            result["status"] = "error"
        return {"toolResult": result}

    def _media(self, media: Media) -> Json:
        source = {"bytes": in_base64(media)}
        if is_image(media):
            return {"image": {"format": media.mime.removeprefix("image/"), "source": source}}
        digest = hashlib.sha256(media.data or b"").hexdigest()[:8]  # No two may share a name.
        document = {"format": "pdf", "name": f"document-{digest}", "source": source}
        return {"document": document | ({"citations": {"enabled": True}} if self._cites else {})}

    def mark(self, items: list[Json], cache: CachePlan) -> bool:
        """Add a cache point to each of the last two items. In a long reply it comes early."""
        for item in items[-2:]:
            blocks = item["content"]
            if item is not items[-1] and len(blocks) > LOOK_BACK:
                self._mark_after(blocks, 2, cache)
            else:
                self._mark_after(blocks, len(blocks), cache)
        return bool(self._caches)

    def mark_shared(self, prompt: Json, cache: CachePlan) -> None:
        """Add a cache point after the shared blocks, unless `mark` is to put one there."""
        blocks = prompt["content"]
        if cache.shared < len(blocks) or not cache.conversation:
            self._mark_after(blocks, min(cache.shared, len(blocks)), cache)

    def _mark_after(self, blocks: list[Json], count: int, cache: CachePlan) -> None:
        """Nova takes a mark only after text, and no model takes one after a document or thought."""
        last = blocks[count - 1]
        is_barred = not self.is_claude or last.keys() & {"document", "reasoningContent"}
        if self._caches and ("text" in last or not is_barred):
            blocks.insert(count, _cache_point(cache))

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """A ConverseStream request. A conversation with calls always declares some tool."""
        settings, setup = self.settings, request.setup
        marks = [_cache_point(request.cache)] if self._caches and request.cache.setup else []
        tools = list(map(_tool, setup.tools))
        if not tools and any(message.calls for message in request.messages):
            tools = [_tool(_NO_TOOLS)]
        choice = tool_choice(
            request, none=None, any={"any": {}}, named=lambda name: {"tool": {"name": name}}
        )
        own = {}
        if self.is_claude:
            own = present(thinking=thinking_field(self, max_tokens), top_k=self._top_k)
        strict = request.output and schemas.strict(request.output)
        if strict and self._cites and request.pdfs:  # Claude takes no schema beside citations.
            strict = None
        config = present(effort=self.tuning.effort, textFormat=strict and _format(strict))
        body: Json = {"inferenceConfig": {"maxTokens": max_tokens, **self.sampled}}
        body |= present(
            system=setup.system and [{"text": setup.system}, *marks],
            toolConfig=tools and present(tools=tools + marks * self.is_claude, toolChoice=choice),
            additionalModelRequestFields=own or None,
            outputConfig=config or None,
        )
        if guardrail := settings.guardrail:
            body["guardrailConfig"] = {
                "guardrailIdentifier": guardrail.id,
                "guardrailVersion": guardrail.version,
                "trace": guardrail.trace.lower(),
            }
        body["messages"] = items
        return body

    def count_body(self, body: Json) -> Json:
        """The counted fields, wrapped as CountTokens takes a Converse request."""
        return {"input": {"converse": super().count_body(body)}}

    def frames(self) -> Framing:
        """AWS's binary framing."""
        return AwsFrames()

    def reader(self, draft: Draft) -> Reader:
        """A reader of ConverseStream events."""
        return _ConverseReader(draft)


def _cache_point(cache: CachePlan) -> Json:
    return {"cachePoint": present(type="default", ttl="1h" if cache.for_an_hour else None)}


def _tool(tool: Json) -> Json:
    described = present(name=tool["name"], description=tool["description"])
    return {"toolSpec": described | {"inputSchema": {"json": tool["schema"]}}}


def _format(schema: Json) -> Json:
    structure = {"jsonSchema": {"name": "answer", "schema": to_text(schema)}}
    return {"type": "json_schema", "structure": structure}


class _Fragment(msgspec.Struct, gc=False):
    input: str = ""


class _Delta(msgspec.Struct, gc=False, rename="camel"):
    text: str | None = None
    tool_use: _Fragment | None = None
    reasoning_content: Json | None = None


class _Event(msgspec.Struct, gc=False, rename="camel"):
    """Each kind of event has a field that no other has, so its frame's name is not needed."""

    content_block_index: int | None = None
    delta: _Delta | None = None
    start: Json | None = None
    role: str | None = None
    stop_reason: str | None = None
    usage: Json | None = None
    service_tier: Json | None = None
    error: Any = None


_events = msgspec.json.Decoder(_Event)


class _ConverseReader(Reader):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._parts: dict[int | None, DraftPart] = {}

    def event(self, data: bytes) -> None:
        event = decode(_events, data)
        index, delta = event.content_block_index, event.delta
        if delta is not None:
            if delta.text:
                self.draft.text(delta.text)
            elif delta.tool_use and delta.tool_use.input:
                self.draft.add(self._parts[index], delta.tool_use.input)
            elif delta.reasoning_content:
                self._reasoning(index, delta.reasoning_content)
        elif event.error:
            raise stream_error(event.error)
        elif event.start is not None:
            self._start(index, event.start.get("toolUse"))
        elif event.role:
            self.begin()
        elif index in self._parts and self._parts[index].kind == "call":
            self.draft.close(self._parts[index])
        else:
            self._end(event)

    def whole(self, body: bytes) -> None:
        answer = decode(objects, body)
        if "output" not in answer:
            raise stream_error(answer)
        for index, block in enumerate(answer["output"]["message"]["content"]):
            if block.get("text"):
                self.draft.text(block["text"])
            elif cited := block.get("citationsContent"):
                self.draft.text("".join(each["text"] for each in cited["content"]))
            elif use := block.get("toolUse"):
                self._start(index, use)
                self.draft.add(self._parts[index], to_text(use.get("input")))
            elif thought := block.get("reasoningContent"):
                self._reasoning(index, thought.get("reasoningText") or thought)
        self._end(decode(_events, body))

    def _start(self, index: int | None, use: Json | None) -> None:
        if use and use.get("type") != "server_tool_use":
            self._parts[index] = self.draft.open("call", use.get("toolUseId") or "", use["name"])
        elif use:
            self._parts[index] = DraftPart("other")

    def _reasoning(self, index: int | None, piece: Json) -> None:
        if index not in self._parts:
            self._parts[index] = self.draft.open("thinking")
        part = self._parts[index]
        if piece.get("text"):
            self.draft.thinking(piece["text"])
        for field, key in (("signature", "signature"), ("redactedContent", "redacted")):
            if piece.get(field):
                self.draft.count(len(piece[field]))
                part.replay = {key: (part.replay or {}).get(key, "") + piece[field]}

    def _end(self, event: _Event) -> None:
        if event.stop_reason:
            self.draft.stop = stop_for(event.stop_reason, _STOPS)
            self.draft.expects_call = event.stop_reason == "tool_use"
        if (usage := event.usage) is None:
            return
        read = tokens(usage, "cacheReadInputTokens")
        written = tokens(usage, "cacheWriteInputTokens")
        details = usage.get("cacheDetails") or ()
        hour = sum(tokens(each, "inputTokens") for each in details if each.get("ttl") == "1h")
        input = tokens(usage, "inputTokens") + read + written
        self.draft.report(Usage(input, tokens(usage, "outputTokens"), read, written, hour))
        self.draft.tier = (event.service_tier or {}).get("type")
        self.done = self.draft.stop is not None
