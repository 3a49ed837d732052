"""OpenAI's Responses, with nothing stored at the provider."""

from typing import Any, ClassVar

import msgspec

from ...core.failures import Refused
from ...core.messages import (
    Json,
    Media,
    Message,
    SearchCall,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
)
from ...core.openai_format import media_url, said
from ...core.text import clean, one_line
from ..attachments import is_image
from ..draft import Draft, DraftPart
from ..errors import stream_error
from ..request import CachePlan, Request, SearchSettings
from . import searches
from .base import (
    Codec,
    Reader,
    decode,
    decode_event,
    objects,
    present,
    stop_for,
    to_text,
    tokens,
    tool_choice,
)
from .chat import answer_shape, openai_effort

_STOPS = {
    "completed": "end",
    **dict.fromkeys(["max_output_tokens", "max_tokens", "length"], "length"),
    "content_filter": "refused",
    **dict.fromkeys(["failed", "cancelled", "in_progress", "queued"], "error"),
}
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_THOUGHTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_KEPT = ("type", "id", "summary", "content", "encrypted_content")
_KINDS = {
    "message": "text",
    "reasoning": "thinking",
    "function_call": "call",
    searches.OPENAI_CALL: "search",
}
_MARK: Json = {"prompt_cache_breakpoint": {"mode": "explicit"}}


class ResponsesCodec(Codec):
    """The Responses format, in which each request carries the whole conversation."""

    path = "/responses"
    count_path = "/responses/input_tokens"
    counted = ("model", "input", "instructions", "tools", "tool_choice", "text", "reasoning")
    framing_tokens = 512
    alternates = False
    hides_cuts = True
    sampling: ClassVar = {"temperature": "temperature", "top_p": "top_p"}

    def items(self, message: Message) -> list[Json]:
        """A reply's own items, or else each result and then what the user said."""
        if message.role == "assistant":
            return _reply(message)
        items = list(map(_result, message.results))
        if parts := [_part(block) for block in message.blocks if isinstance(block, Text | Media)]:
            items.append({"role": "user", "content": parts})
        return items

    def mark_shared(self, prompt: Json, cache: CachePlan) -> None:
        """Mark the last of the shared parts, where the model takes marks."""
        if self._takes_marks:
            prompt["content"][: cache.shared][-1].update(_MARK)

    @property
    def _takes_marks(self) -> bool:
        """GPT does from the version on that charges for a write."""
        return self.rules.family == "gpt" and self.rules.cache_write is not None

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """A streaming request, which the provider is told not to store."""
        tuning, setup = self.tuning, request.setup
        reasoning = present(effort=openai_effort(tuning), summary="auto" if tuning.switch else None)
        instructions = setup.system
        conversation: list[Any] = items
        cache = request.cache
        is_cached = self.settings.cache and cache.key and self.rules.family == "gpt"
        if instructions and is_cached and cache.setup and self._takes_marks:
            marked = {"type": "input_text", "text": instructions} | _MARK
            conversation = [{"role": "developer", "content": [marked]}, *items]
            instructions = ""
        elif instructions and not self.rules.caches_instructions:
            conversation = [{"role": "developer", "content": instructions}, *items]
            instructions = ""
        shape = request.output and {"type": "json_schema", **answer_shape(request.output)}
        body: Json = {"model": self.model, "stream": True, "store": False, **self.sampled}
        if is_cached:
            body["prompt_cache_key"] = cache.key
            if self._takes_marks and not cache.conversation:  # Else all of it would be written.
                body["prompt_cache_options"] = {"mode": "explicit"}
        tools = list(map(_tool, setup.functions))
        search = setup.search
        if search is not None:
            tools.append(searches.openai_tool(search))
            body["max_tool_calls"] = search.max_uses
            body["include"] = ["web_search_call.action.sources"]
        return body | present(
            max_output_tokens=max_tokens,
            instructions=instructions,
            reasoning=reasoning or None,
            tools=tools,
            tool_choice=tool_choice(
                request,
                none="none",
                any="required",
                named=lambda name: {"type": "function", "name": name},
                search={"type": "web_search"},
            ),
            text={"format": shape} if shape else None,
            input=conversation,
        )

    def search_objection(self, search: SearchSettings) -> str | None:
        """None, since it has a search that takes every setting."""
        return None

    def reader(self, draft: Draft) -> Reader:
        """A reader of Responses events."""
        return _ResponsesReader(draft, self.official)


def _tool(tool: Json) -> Json:
    described = present(type="function", name=tool["name"], description=tool["description"])
    return described | {"parameters": tool["schema"], "strict": False}


def _reply(message: Message) -> list[Json]:
    """An item's id ties it to the reasoning before it, so it goes back only with that."""
    items: list[Json] = []
    tied = False
    for block in message.blocks:
        replay = getattr(block, "replay", None) or {}
        id = replay.get("id") if tied else None
        if isinstance(block, Thinking):
            if tied := "item" in replay:
                items.append(replay["item"])
        elif isinstance(block, SearchCall):
            if tied and "item" in replay:
                items.append(replay["item"])
        elif isinstance(block, ToolCall):
            call = present(type="function_call", id=id, call_id=block.id, name=block.name)
            items.append(call | {"arguments": msgspec.json.encode(block.input).decode()})
        elif isinstance(block, Text):
            item = present(type="message", role="assistant", phase=replay.get("phase"))
            text = {"type": "output_text", "text": block.text, "annotations": []}
            whole = {"id": id, "status": "completed", "content": [text]}
            items.append(item | (whole if id else {"content": block.text}))
    return items


def _result(result: ToolResult) -> Json:
    text = said(result)
    output = [_part(Text(text)), *map(_part, result.media)] if result.media else text
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if is_image(part):
        return {"type": "input_image", "image_url": media_url(part), "detail": "auto"}
    if part.data is None:
        return {"type": "input_file", "file_url": part.url}
    name = part.name or "document.pdf"
    return {"type": "input_file", "filename": name, "file_data": media_url(part)}


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    item_id: str | None = None
    output_index: int | None = None
    arguments: Any = None
    item: Json | None = None
    error: Any = None


class _End(msgspec.Struct, gc=False):
    """Read apart, because earlier events hold a response too, with every tool's schema in it."""

    response: Json


_events = msgspec.json.Decoder(_Event)
_KNOWN = (
    "response.output_item.",
    "response.output_text.delta",
    "response.function_call_arguments.",
    "response.refusal.",
    "response.created",
    "error",
    *_THOUGHTS,
    *_ENDS,
)
_ends = msgspec.json.Decoder(_End)


class _ResponsesReader(Reader):
    """An item's content may come as deltas, when it is done, in the final response, or in each."""

    def __init__(self, draft: Draft, official: bool) -> None:
        super().__init__(draft)
        self._official = official
        self._parts: dict[tuple[str, object], DraftPart] = {}
        """By kind, and by each of the id, the call id and the index that the server gave."""
        self._refusal = ""

    def event(self, data: bytes) -> None:
        if (event := decode_event(_events, data, _KNOWN)) is None:
            return
        kind, delta = event.type, event.delta
        if kind == "response.output_text.delta":
            if delta:
                self.draft.text(delta)
        elif kind == "response.function_call_arguments.delta":
            if delta:
                self.draft.add(self._call(event), to_text(delta))
        elif kind in _THOUGHTS:
            self.draft.thinking(delta or "")
        elif event.error or kind == "error":
            raise stream_error(event.error or decode(objects, data))
        elif kind in _ENDS:
            self._end(decode(_ends, data).response, kind.removeprefix("response."))
        else:
            self._step(kind.removeprefix("response."), event)

    def _step(self, kind: str, event: _Event) -> None:
        match kind:
            case "output_item.added" if event.item is not None:
                self._open(event.item, event.output_index)
            case "output_item.done" if event.item is not None:
                self._finish(event.item, event.output_index)
            case "function_call_arguments.done":
                self._arguments(self._call(event), event.arguments)
            case "reasoning_summary_part.done":
                self.draft.thinking("\n\n")
            case "refusal.delta":
                self._refusal = (self._refusal + event.delta)[:1000]
            case "created":
                self.begin()

    def whole(self, body: bytes) -> None:
        response = decode(objects, body)
        if not response.keys() & {"output", "usage", "error"}:
            raise stream_error(response)
        self._end(response, "completed")

    def _call(self, event: _Event) -> DraftPart:
        parts = self._parts
        part = parts.get(("call", event.item_id)) or parts.get(("call", event.output_index))
        return part or [each for each in self.draft.parts if each.kind == "call"][-1]

    def _open(self, item: Json, index: int | None) -> DraftPart | None:
        if (kind := _KINDS.get(item.get("type", ""))) is None:
            return None
        if kind == "search":
            part = self.draft.begin_search()
        else:
            part = self.draft.open(kind, item.get("call_id") or "", item.get("name") or "")
        for key in (item.get("id"), item.get("call_id"), index):
            if key not in (None, ""):
                self._parts[kind, key] = part
        return part

    def _find(self, item: Json, index: int | None) -> DraftPart | None:
        kind, call_id = _KINDS.get(item.get("type", ""), ""), item.get("call_id")
        for key in (call_id, item.get("id"), index):
            part = self._parts.get((kind, key))
            if part is not None and not (call_id and part.id and call_id != part.id):
                return part
        # Deltas that no `added` event came before have opened a block of their own.
        last = self.draft.parts[-1] if self.draft.parts else None
        return last if last and last.kind == kind != "call" and last.replay is None else None

    def _finish(self, item: Json, index: int | None) -> None:
        draft = self.draft
        if (part := self._find(item, index) or self._open(item, index)) is None:
            return
        if part.kind == "call":
            part.id = part.id or clean(item.get("call_id") or "")
            part.name = part.name or clean(item["name"])
            part.replay = present(id=item.get("id")) or None
            self._arguments(part, item.get("arguments"))
            if item.get("status") != "incomplete":
                draft.close(part)
            return
        if part.kind == "search":
            if part.search is None:
                draft.add_search(searches.openai_call(item), part)
                draft.add_search(searches.openai_result(item))
            return
        content = item.get("content") or []
        if part.kind == "text":
            self._refusal = self._refusal or "".join(c.get("refusal") or "" for c in content)
            whole, have = "".join(c.get("text") or "" for c in content), "".join(part.pieces)
            if len(whole) > len(have) and whole.startswith(have):
                draft.resume(part)
                draft.text(whole[len(have) :])
            part.replay = present(id=item.get("id"), phase=item.get("phase")) or part.replay
            for citation in searches.openai_citations(content):
                draft.cite(part, citation)
        else:
            self._reasoning(part, item)
        draft.end_block()

    def _reasoning(self, part: DraftPart, item: Json) -> None:
        if not part.pieces:
            self.draft.resume(part)
            shown = item.get("summary") or item.get("content") or []
            self.draft.thinking("\n\n".join(each.get("text") or "" for each in shown))
        if (part.replay is None and item.get("content")) or item.get("encrypted_content"):
            self.draft.count(len(item.get("encrypted_content") or ""))
            kept = present(**{key: item.get(key) for key in _KEPT})
            part.replay = {"item": {"summary": []} | kept}

    def _arguments(self, part: DraftPart, arguments: Any) -> None:
        """The whole that a server gives at the end outranks its deltas."""
        if (text := to_text(arguments)) and text != "".join(part.pieces):
            part.pieces, part.seen, part.checked = [], 0, 0
            self.draft.add(part, text)

    def _end(self, response: Json, status: str) -> None:
        draft = self.draft
        self.done = True
        if response.get("error"):
            self._settle(response)
            raise stream_error(response["error"])
        has_text = any(part.kind == "text" and part.pieces for part in draft.parts)
        for index, item in enumerate(response.get("output") or ()):
            # Some gateways give the same items new ids here.
            known = self._find(item, None) is not None
            if known or not (has_text and item.get("type") == "message"):
                self._finish(item, None if known else index)
        self._settle(response)
        reason = (response.get("incomplete_details") or {}).get("reason")
        reason = reason or (response.get("status") if status in ("completed", "done") else status)
        if self._refusal:
            draft.stop = Refused(f"the model would not answer: {one_line(clean(self._refusal))}")
        draft.stop = stop_for(reason or "completed", _STOPS)
        if not self._official and draft.is_at_limit and all(p.kind != "call" for p in draft.parts):
            draft.stop = "length"  # llama-server says "completed" even so.

    def _settle(self, response: Json) -> None:
        usage = response.get("usage") or {}
        input, cached = tokens(usage, "input_tokens"), usage.get("input_tokens_details") or {}
        counted = Usage(
            input=input,
            output=max(tokens(usage, "output_tokens"), tokens(usage, "total_tokens") - input),
            cache_read=tokens(cached, "cached_tokens"),
            cache_write=tokens(cached, "cache_write_tokens"),
            cache_write_1h=tokens(cached.get("cache_write_tokens_details"), "ttl_12h_tokens"),
            reasoning=tokens(usage.get("output_tokens_details"), "reasoning_tokens"),
            searches=_billed_searches(response),
        )
        self.draft.report(counted)
        self.draft.tier = response.get("service_tier")


def _billed_searches(response: Json) -> int:
    """As reported, or else counted from the reply's items. Opening a page has no fee."""
    reported = (response.get("tool_usage") or {}).get("web_search")
    if reported is not None:
        return tokens(reported, "num_requests")
    items = response.get("output") or ()
    calls = [item for item in items if item.get("type") == searches.OPENAI_CALL]
    return sum((call.get("action") or {}).get("type", "search") == "search" for call in calls)
