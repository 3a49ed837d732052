"""Google's Gemini, directly and on Vertex.

A thought signature is kept as a `Thinking` block before the part that carried it, so that it is
replayed, and dropped, by the same rules as every other provider's signed thinking.
"""

import contextlib
from collections.abc import Collection
from typing import Any, ClassVar, TypeGuard
from urllib.parse import quote

import msgspec

from ...catalog.rules import PENALTIES
from ...core.failures import Refused
from ...core.messages import (
    Json,
    Media,
    Message,
    SearchBlock,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
)
from ...core.text import one_line
from ..draft import Draft
from ..errors import stream_error
from ..media import Flat
from ..request import Request, SearchSettings
from .base import Codec, Reader, decode, in_base64, present, stop_for, to_text, tool_choice
from .searches import Grounding, gemini_tool

_REFUSALS = (
    "safety",
    "recitation",
    "language",
    "blocklist",
    "prohibited_content",
    "spii",
    "model_armor",
    "image_safety",
    "image_prohibited_content",
    "image_recitation",
    "escalation",
)
_FAULTS = (
    "malformed_function_call",
    "malformed_response",
    "unexpected_tool_call",
    "too_many_tool_calls",
    "other",
)
_STOPS = {
    **dict.fromkeys(_REFUSALS, "refused"),
    **dict.fromkeys(_FAULTS, "error"),
    "stop": "end",
    "max_tokens": "length",
    "continuation": "length",
}
_AS_IT_LIKES = -1
_SIGNATURE = "thoughtSignature"
_UNSIGNED = "skip_thought_signature_validator"


class GeminiCodec(Codec):
    """The format of the Gemini API's `streamGenerateContent`."""

    prefix: ClassVar[str] = "/v1beta/models"
    blocks_domains: ClassVar[bool] = False
    count_field = "totalTokens"
    framing_tokens = 256
    family = "gemini"
    sampling: ClassVar = {
        "temperature": "temperature",
        "top_p": "topP",
        "top_k": "topK",
        "stop": "stopSequences",
        "presence_penalty": "presencePenalty",
        "frequency_penalty": "frequencyPenalty",
    }
    has_budget = True

    def _sampling(self) -> Collection[str]:
        return self.sampling.keys() - PENALTIES

    def _prepare(self) -> None:
        at = f"{self.prefix}/{quote(self.model.removeprefix('models/'), safe='@')}"
        self.path, self.count_path = f"{at}:streamGenerateContent?alt=sse", f"{at}:countTokens"
        if self.rules.images.formula == "flat":
            # A PDF's text is free, which Vertex does not promise.
            is_usual = (
                type(self) is GeminiCodec and "resolution" not in str(self.settings.extra).lower()
            )
            self.flat = Flat(image=1120, page=560 if is_usual else None)

    def headers(self, key: str | None) -> dict[str, str]:
        """The key, in `x-goog-api-key`."""
        return {"x-goog-api-key": key} if key else {}

    def wire_id(self, call: ToolCall) -> str:
        """Only an id that Gemini gave goes back. Without one, results go by name and order."""
        return str((call.replay or {}).get("id", ""))

    def items(self, message: Message) -> list[Json]:
        """Gemini's contents. Results have one to themselves, ahead of text and media."""
        if message.role == "assistant":
            return [{"role": "model", "parts": _reply(message)}]
        parts: list[Json] = []
        later: list[Json] = []
        for block in message.blocks:
            if isinstance(block, ToolResult):
                parts.append({"functionResponse": _response(block)})
                later += map(_media, block.media)
            elif isinstance(block, Text | Media):
                later.append({"text": block.text} if isinstance(block, Text) else _media(block))
        return [{"role": "user", "parts": each} for each in (parts, later) if each]

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """A request with its generation and safety settings. The path names the model."""
        setup = request.setup
        config: Json = {"maxOutputTokens": max_tokens, **self.sampled}
        if thinking := self._thinking():
            config["thinkingConfig"] = thinking
        if request.output is not None:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": request.output}
        declared = [
            present(name=t["name"], description=t["description"], parametersJsonSchema=t["schema"])
            for t in setup.functions
        ]
        calling = tool_choice(
            request,
            none={"mode": "NONE"},
            any={"mode": "ANY"},
            named=lambda name: {"mode": "ANY", "allowedFunctionNames": [name]},
        )
        tools: list[Json] = [{"functionDeclarations": declared}] if declared else []
        tool_config: Json = {}
        if declared and calling:
            tool_config["functionCallingConfig"] = calling
        search = setup.search
        if search is not None and request.may_call:
            tools.append(gemini_tool(search))
        if search is not None and declared:
            tool_config["includeServerSideToolInvocations"] = True  # Else it takes only one kind.
        return present(
            generationConfig=config,
            systemInstruction=setup.system and {"parts": [{"text": setup.system}]},
            tools=tools,
            toolConfig=tool_config or None,
            safetySettings=[
                {"category": f"HARM_CATEGORY_{harm.upper()}", "threshold": threshold.upper()}
                for harm, threshold in self.settings.safety.items()
            ],
            contents=items,
        )

    def _thinking(self) -> Json:
        tuning = self.tuning
        config: Json = {"includeThoughts": True} if tuning.switch else {}
        if tuning.effort:
            return config | {"thinkingLevel": tuning.effort.upper()}
        if tuning.budget or tuning.switch is False:
            return config | {"thinkingBudget": tuning.budget}
        rules = self.rules.thinking
        if tuning.switch and rules and rules.efforts == () and not rules.by_default:
            return config | {"thinkingBudget": _AS_IT_LIKES}
        return config

    def count_body(self, body: Json) -> Json:
        """The whole request, wrapped and with the model's name."""
        model = f"models/{self.model.removeprefix('models/')}"
        return {"generateContentRequest": body | {"model": model}}

    def search_objection(self, search: SearchSettings) -> str | None:
        """Only Vertex can leave domains out, and neither can keep to some."""
        if search.allowed_domains:
            return "cannot keep its web search to allowed_domains: use another provider"
        if search.blocked_domains and not self.blocks_domains:
            return (
                f"cannot keep its web search from {search.blocked_domains[0]}, as blocked_domains "
                "or a WebFetch rule asks: use vertex:, or another provider"
            )
        return None

    def reader(self, draft: Draft) -> Reader:
        """A reader of Gemini's response chunks."""
        search = self.rules.search
        return _GeminiReader(draft, pays_one_fee=search is not None and search.fee_is_for_each_ask)


class VertexGemini(GeminiCodec):
    """Gemini's format as Vertex AI serves it, with other paths, credentials and counting."""

    prefix = "/publishers/google/models"
    blocks_domains = True
    counted = ("contents", "systemInstruction", "tools", "generationConfig")

    def _sampling(self) -> Collection[str]:
        return self.sampling

    def headers(self, key: str | None) -> dict[str, str]:
        """The access token, as a bearer token."""
        return Codec.headers(self, key)

    def count_body(self, body: Json) -> Json:
        """Only the counted fields, with no wrapper."""
        return Codec.count_body(self, body)


def _reply(message: Message) -> list[Json]:
    parts: list[Json] = []
    signed: Json = {}
    has_call = False
    for block in message.blocks:
        if isinstance(block, Thinking):
            if signature := (block.replay or {}).get(_SIGNATURE):
                parts += [{"text": ""} | signed] if signed else []
                signed = {_SIGNATURE: signature}
                if block.text:
                    parts.append({"text": block.text, "thought": True} | signed)
                    signed = {}
            continue
        if isinstance(block, SearchBlock):
            if "part" not in (block.replay or {}):
                continue
            if block.replay and any(isinstance(each, Thinking) for each in message.blocks):
                parts.append(block.replay["part"] | signed)  # It is refused once unsigned.
        elif isinstance(block, ToolCall):
            call = present(id=block.id, name=block.name) | {"args": block.input}
            fallback = {} if has_call else {_SIGNATURE: _UNSIGNED}
            parts.append({"functionCall": call} | (signed or fallback))
            has_call = True
        elif isinstance(block, Text):
            parts.append({"text": block.text} | signed)
        signed = {}
    return [*parts, {"text": ""} | signed] if signed else parts


def _response(result: ToolResult) -> Json:
    response: Any = {"error" if result.is_error else "content": result.text}
    # Gemini takes a "$ref" in a result for the name of an attachment.
    if not result.is_error and result.text.startswith("{") and "$ref" not in result.text:
        with contextlib.suppress(ValueError, RecursionError):
            response = msgspec.json.decode(result.text, type=Json)
    return present(id=result.call_id, name=result.name) | {"response": response}


def _media(media: Media) -> Json:
    if media.data is None:
        mime = None if media.mime.endswith("*") else media.mime
        return {"fileData": present(mimeType=mime, fileUri=media.url)}
    return {"inlineData": {"mimeType": media.mime, "data": in_base64(media)}}


class _Part(msgspec.Struct, gc=False, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: Json | None = None
    tool_call: Json | None = None
    tool_response: Json | None = None


class _Content(msgspec.Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    grounding_metadata: Json | None = None


class _Usage(msgspec.Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    total_token_count: int | None = None
    service_tier: str | None = None
    traffic_type: str | None = None


class _Chunk(msgspec.Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None
    error: Any = None


_chunks = msgspec.json.Decoder(_Chunk)
_bodies: msgspec.json.Decoder[Any] = msgspec.json.Decoder(_Chunk | list[_Chunk])


def _is_web_search(use: Json | None) -> TypeGuard[Json]:
    return use is not None and use.get("toolType") == "GOOGLE_SEARCH_WEB"


class _GeminiReader(Reader):
    def __init__(self, draft: Draft, *, pays_one_fee: bool) -> None:
        super().__init__(draft)
        self._grounding = Grounding(draft)
        self._pays_one_fee = pays_one_fee
        self._usage: _Usage | None = None
        self._has_stopped = False

    def event(self, data: bytes) -> None:
        if data != b"[DONE]":  # Gateways add it.
            self._chunk(decode(_chunks, data))

    def whole(self, body: bytes) -> None:
        chunks = decode(_bodies, body)
        for chunk in chunks if isinstance(chunks, list) else [chunks]:
            self._chunk(chunk)

    def _chunk(self, chunk: _Chunk) -> None:
        draft = self.draft
        if chunk.error:
            raise stream_error(chunk.error)
        if chunk.candidates:
            candidate = chunk.candidates[0]
            for part in (candidate.content and candidate.content.parts) or ():
                if part.text and not (part.thought or part.thought_signature):
                    draft.text(part.text)
                else:
                    self._part(part)
            if candidate.grounding_metadata:
                self._grounding.add_metadata(candidate.grounding_metadata)
            if (reason := candidate.finish_reason) and reason != "FINISH_REASON_UNSPECIFIED":
                draft.stop = stop_for(reason, _STOPS, candidate.finish_message or "")
                self._has_stopped = True
        elif why := (chunk.prompt_feedback or {}).get("blockReason"):
            draft.stop = Refused(f"the provider blocked the prompt ({one_line(why)}): reword it")
            self._has_stopped = True
        usage = chunk.usage_metadata
        if usage is not None and usage.prompt_token_count:
            self._usage = usage
        stop = draft.stop
        if stop is not None:
            self._grounding.close()
            draft.stop = stop  # What that added is no further output.
        if self._has_stopped and self._usage is not None:
            self._settle(self._usage)

    def _part(self, part: _Part) -> None:
        draft = self.draft
        if part.thought:
            thinking = draft.thinking(part.text or "")
        elif part.thought_signature:
            thinking = draft.open("thinking")
        if part.thought_signature:
            draft.count(len(part.thought_signature))
            thinking.replay = {_SIGNATURE: part.thought_signature}
            draft.end_block()
        if call := part.function_call:
            made = draft.open("call", call.get("id") or "", call.get("name") or "")
            made.replay = {"id": made.id} if made.id else None
            draft.add(made, to_text(call.get("args")) or "{}")
            draft.close(made)
        elif _is_web_search(part.tool_call):
            self._grounding.add_call(part.tool_call)
        elif _is_web_search(part.tool_response):
            self._grounding.add_response(part.tool_response)
        elif part.text and not part.thought:
            draft.text(part.text)

    def _settle(self, usage: _Usage) -> None:
        input = (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0)
        thoughts = usage.thoughts_token_count or 0
        output = (usage.candidates_token_count or 0) + thoughts
        if (usage.total_token_count or 0) > input:
            output = (usage.total_token_count or 0) - input
        cached = usage.cached_content_token_count or 0
        searches = len(self._grounding.queries)
        if self._pays_one_fee:
            searches = min(searches, 1)
        self.draft.report(Usage(input, output, cached, reasoning=thoughts, searches=searches))
        on_vertex = (usage.traffic_type or "").removeprefix("ON_DEMAND_").lower()
        self.draft.tier = usage.service_tier or on_vertex or None
