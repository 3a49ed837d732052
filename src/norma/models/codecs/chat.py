"""OpenAI's Chat Completions, and the many servers that speak something like it."""

import hashlib
import re
from collections.abc import Collection
from typing import Any, ClassVar

import msgspec

from ...core import schemas
from ...core.failures import Refused
from ...core.messages import Json, Message, Thinking, ToolCall, Usage
from ...core.openai_format import openai_items
from ...core.text import clean, one_line
from ..draft import Draft
from ..errors import stream_error
from ..request import CachePlan, Request
from ..settings import SAMPLING
from ..tuning import Tuning
from .base import (
    Codec,
    Reader,
    cache_mark,
    decode,
    latest,
    objects,
    present,
    stop_for,
    tokens,
    tool_choice,
)
from .fragments import Fragment, Fragments, FunctionFragment

_CALLING = ("tool_calls", "tool_call", "function_call", "tool_use")
_STOPS = {
    **dict.fromkeys(["stop", *_CALLING], "end"),
    **dict.fromkeys(["eos", "eos_token", "end_turn", "stop_sequence", "end", "complete"], "end"),
    **dict.fromkeys(["length", "max_tokens", "model_length"], "length"),
    **dict.fromkeys(["content_filter", "safety", "refusal", "recitation", "sensitive"], "refused"),
    **dict.fromkeys(["error", "abort", "insufficient_system_resource", "network_error"], "error"),
    "malformed_function_call": "error",
    "model_context_window_exceeded": "overflow",
}
_NINE_ALPHANUMERICS = re.compile(r"[A-Za-z0-9]{9}")
_NOT_OPENAIS = ("top_k", "min_p", "repetition_penalty")
_BLANK_REASONING = "blank_reasoning"
"""Marks a call that came with an empty `reasoning_content`, which its server may want back."""
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCodec(Codec):
    """The Chat Completions format, adjusted to what this server has been found to take."""

    path = "/chat/completions"
    framing_tokens = 512
    alternates = False
    legal_id = re.compile(r"[A-Za-z0-9_-]{1,40}")
    sampling: ClassVar = {name: name for name in SAMPLING}

    def _sampling(self) -> Collection[str]:
        return self.sampling.keys() - _NOT_OPENAIS if self.official else self.sampling

    def _prepare(self) -> None:
        rules, lessons = self.rules, self.lessons
        # Compatible servers ignore the newer name, and OpenAI's reasoning models refuse the older.
        is_bare = "/" not in self.model
        newer = self.official or lessons.newer_limit_name or (rules.newer_limit_name and is_bare)
        self._limit = "max_completion_tokens" if newer else "max_tokens"
        self._asks_usage = "stream_options" not in lessons.without
        self._strict_turns = rules.strict_turns or lessons.strict_turns
        if "repetition_penalty" in self.sampled:  # As llama.cpp and LM Studio call it.
            self.sampled["repeat_penalty"] = self.sampled["repetition_penalty"]
        tuning = self.tuning
        if rules.thinking and rules.thinking.has_switch and is_bare and tuning.switch is not None:
            self._thinking = {"thinking": {"type": "enabled" if tuning.switch else "disabled"}}
            self._thinking |= present(reasoning_effort=tuning.effort if tuning.switch else None)
        else:
            self._thinking = present(reasoning_effort=openai_effort(tuning))

    def options(self, request: Request) -> list[str]:
        """The usual options, and `stream_options` while usage is asked for."""
        return super().options(request) + ["stream_options"] * self._asks_usage

    def wire_id(self, call: ToolCall) -> str:
        """The usual id, or nine letters and digits for a server with strict turns."""
        if self._strict_turns and not _NINE_ALPHANUMERICS.fullmatch(call.id):
            return hashlib.sha256(call.id.encode()).hexdigest()[:9]
        return super().wire_id(call)

    def items(self, message: Message) -> list[Json]:
        """OpenAI's messages, with a reply between a tool and the user if turns are strict."""
        items = openai_items(message)
        if message.role == "assistant":
            self._replay(message, items[0])
        elif self._strict_turns and items[0]["role"] != items[-1]["role"]:
            # The user may not speak straight after a tool.
            items.insert(-1, {"role": "assistant", "content": "Noted."})
        return items

    def _replay(self, message: Message, item: Json) -> None:
        for block in message.blocks:
            if isinstance(block, Thinking) and block.replay:
                if details := block.replay.get("reasoning_details"):
                    item["reasoning_details"] = details
                elif (field := block.replay.get("field")) and not self.official:
                    item[field] = item.get(field, "") + block.text
        calls = message.calls
        for index, call in enumerate(calls):
            if call.replay and "extra_content" in call.replay:
                item["tool_calls"][index]["extra_content"] = call.replay["extra_content"]
            elif index == 0 and self.rules.family == "gemini":
                item["tool_calls"][index]["extra_content"] = _UNSIGNED
        if self.lessons.old_thinking == "refused":
            item.pop("reasoning_content", None)
        elif self.lessons.old_thinking == "required":  # To Kimi, an empty one is missing too.
            item.setdefault("reasoning_content", " ")
        elif any(
            self.rules.wants_thinking_back or _BLANK_REASONING in (call.replay or ())
            for call in calls
        ):
            item.setdefault("reasoning_content", "")

    def mark(self, items: list[Json], cache: CachePlan) -> bool:
        """Gateways pass these marks on to Claude, which caches nothing without them."""
        last = items[-1]
        if self._passes_marks and isinstance(last["content"], str):
            last["content"] = _marked(last["content"], cache)
            return True
        return False

    def mark_shared(self, prompt: Json, cache: CachePlan) -> None:
        """Mark the last shared part, for Claude. Texts alone are one part, and shared whole."""
        if self._passes_marks and isinstance(prompt["content"], list):
            prompt["content"][: cache.shared][-1].update(cache_mark(cache))

    @property
    def _passes_marks(self) -> bool:
        return self.is_claude and "/" in self.model

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """A streaming request, with the output limit under the name that this server takes."""
        setup = request.setup
        body: Json = {"model": self.model, "stream": True, self._limit: max_tokens, **self.sampled}
        body |= self._thinking | present(
            stream_options={"include_usage": True} if self._asks_usage else None,
            tools=list(map(function_tool, setup.tools)),
            tool_choice=tool_choice(
                request,
                none="none",
                any="required",
                named=lambda name: {"type": "function", "function": {"name": name}},
            ),
        )
        if request.output is not None:
            shape = answer_shape(request.output)
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        body["messages"] = after_system(setup.system, items)
        cache = request.cache
        if self.settings.cache and cache.key:
            if self.official and self.rules.family == "gpt":
                body["prompt_cache_key"] = cache.key
            if self._passes_marks and cache.setup and setup.system:
                body["messages"][0]["content"] = _marked(setup.system, cache)
        return body

    def reader(self, draft: Draft) -> Reader:
        """A reader of Chat Completions chunks."""
        return _ChatReader(draft, self)


def _marked(text: str, cache: CachePlan) -> list[Json]:
    return [{"type": "text", "text": text} | cache_mark(cache)]


def openai_effort(tuning: Tuning) -> str | None:
    """In OpenAI's formats, thinking is turned off by the effort "none"."""
    return tuning.effort or ("none" if tuning.switch is False else None)


def answer_shape(schema: Json) -> Json:
    """An answer's schema as OpenAI takes it: strict, if it can be made so."""
    strict = schemas.strict(schema)
    return {"name": "answer", "schema": strict or schema, "strict": bool(strict)}


def after_system(system: str, items: list[msgspec.Raw]) -> list[Any]:
    """The items behind a system message, if there is a system prompt."""
    return [{"role": "system", "content": system}, *items] if system else items


def function_tool(tool: Json) -> Json:
    """A tool's definition in the form of Chat Completions."""
    described = present(name=tool["name"], description=tool["description"])
    return {"type": "function", "function": described | {"parameters": tool["schema"]}}


class _Delta(msgspec.Struct, gc=False):
    content: str | list[Json] | int | float | None = None
    tool_calls: list[Fragment] | None = None
    function_call: FunctionFragment | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = 0
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: Json | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    error: Any = None
    message: Any = None
    service_tier: str | None = None
    x_groq: Json | None = None


_chunks = msgspec.json.Decoder(_Chunk)


class _ChatReader(Reader):
    def __init__(self, draft: Draft, codec: ChatCodec) -> None:
        super().__init__(draft)
        self._has_rivals = codec.choices > 1
        self._tags = draft.think_tags()
        self._calls = Fragments(draft, self._tags.flush)
        self._has_blank_reasoning = False
        self._usage: Json = {}
        self._details: list[Json] = []
        self._refusal: list[str] = []

    def event(self, data: bytes) -> None:
        if data.startswith(b"[DONE]"):
            return self._end()
        chunk = decode(_chunks, data)
        if groq := chunk.x_groq:
            chunk.usage, chunk.error = (
                chunk.usage or groq.get("usage"),
                chunk.error or groq.get("error"),
            )
        if chunk.error or (chunk.message and chunk.choices is None):
            raise stream_error(chunk.error or decode(objects, data))
        for choice in chunk.choices or ():
            if choice.index and self._has_rivals:
                continue
            if choice.error:
                raise stream_error(choice.error)
            if choice.delta is not None:
                self._delta(choice.delta)
            if choice.message is not None and not self.draft.parts:
                self._delta(choice.message)
            if choice.finish_reason and choice.finish_reason not in ("null", "none"):
                self._stop(choice.finish_reason)
                chunk.usage = chunk.usage or choice.usage
        if chunk.usage:
            latest(self._usage, chunk.usage)
            self.draft.tier = chunk.service_tier
            if self.draft.stop is not None:
                self._settle()
        return None

    def whole(self, body: bytes) -> None:
        self.event(body)
        if self.draft.parts:
            self._end()
        elif not (answer := decode(objects, body)).get("choices"):
            raise stream_error(answer)

    def _delta(self, delta: _Delta) -> None:
        if thought := delta.reasoning_content or delta.reasoning:
            part = self.draft.thinking(thought)
            if part.replay is None:
                field = "reasoning_content" if delta.reasoning_content else "reasoning"
                part.replay = {"field": field}
        elif delta.reasoning_content is not None:
            self._has_blank_reasoning = True
        if delta.reasoning_details:
            self._reasoning_details(delta.reasoning_details)
        if isinstance(content := delta.content, str):
            if content:
                self._tags.write(content)
        elif isinstance(content, list):
            self._content_parts(content)
        elif content is not None:  # Workers AI sends a token of digits as a number.
            self._tags.write(str(content))
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._calls.add(call)
        elif delta.function_call:
            self._calls.add(Fragment(function=delta.function_call))
        if delta.refusal:
            self._refusal.append(delta.refusal)
            self.draft.count(len(delta.refusal))

    def _content_parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("text"):
                self.draft.text(part["text"])
            for thought in part.get("thinking") or ():
                self.draft.thinking(thought["text"] if isinstance(thought, dict) else thought)

    def _reasoning_details(self, pieces: list[Json]) -> None:
        """One entry comes in pieces, and has to go back whole."""
        if not self._details:
            self.draft.thinking("").replay = {"reasoning_details": self._details}
        for piece in pieces:
            self.draft.count(len(piece.get("data") or piece.get("text") or "") + 1)
            last = self._details[-1] if self._details else {}
            same = all(piece.get(k, last.get(k)) == last.get(k) for k in ("index", "type", "id"))
            if not (last and same) or "data" in piece:
                self._details.append(piece)
                continue
            for key, value in piece.items():
                joined = key in ("text", "summary", "signature") and last.get(key)
                last[key] = last[key] + (value or "") if joined else value or last.get(key, value)

    def _stop(self, reason: str) -> None:
        draft = self.draft
        self._tags.flush()
        if self._refusal:
            said = one_line(clean("".join(self._refusal)))
            draft.stop = Refused(f"the model would not answer: {said}")
        draft.stop = stop_for(reason, _STOPS)
        draft.expects_call |= reason in _CALLING
        self._calls.put_in_order()
        for part in draft.parts if self._has_blank_reasoning else ():
            if part.kind == "call":
                part.replay = (part.replay or {}) | {_BLANK_REASONING: True}

    def _end(self) -> None:
        self.done = True
        self._stop("stop")
        self._settle()

    def _settle(self) -> None:
        usage = self._usage
        input, cached = tokens(usage, "prompt_tokens"), usage.get("prompt_tokens_details")
        read = tokens(cached, "cached_tokens") or tokens(usage, "prompt_cache_hit_tokens")
        written = tokens(cached, "cache_write_tokens")
        written = written or tokens(usage, "cache_creation_input_tokens")
        if read + written > input:  # A gateway has passed on Anthropic's way of counting.
            input += read + written
        # Some count reasoning beside the output. The total has it either way.
        output = max(tokens(usage, "completion_tokens"), tokens(usage, "total_tokens") - input)
        reasoning = tokens(usage.get("completion_tokens_details"), "reasoning_tokens")
        self.draft.report(Usage(input, output, read, written, reasoning=reasoning))
        if self.draft.usage and isinstance(cost := usage.get("cost"), int | float):
            upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
            self.draft.charged = cost + (upstream if usage.get("is_byok", cost < upstream) else 0)
