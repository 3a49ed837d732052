"""OpenTelemetry spans and metrics, by the GenAI conventions, made from what the journal records."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from ..core.failures import ModelError, SetupError
from ..core.messages import (
    ContentBlock,
    Json,
    Message,
    SearchCall,
    SearchResult,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
)
from ..core.money import MICRO
from ..journal.facts import Asked, Began, Ended, Fact, Finished, Prepared, Settled, Started
from ..journal.writer import OneCallWriter, Writer, watchers
from ..system.extras import install_command

try:
    from opentelemetry import context, metrics, trace
except ModuleNotFoundError as error:
    raise SetupError(f"OpenTelemetry support needs: {install_command('otel')}") from error

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDERS = {
    "openai-chat": "openai",
    "openai-responses": "openai",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "anthropic-vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "anthropic-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""Those that the conventions call by another name."""
_OPERATION, _PROVIDER, _MODEL = _DIMENSIONS = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
)

_log = logging.getLogger("norma")


@dataclass
class _Step:
    """An open span. It is the current one in its task, so that a tool's own spans fall under it."""

    span: trace.Span
    attributes: Json
    around: context.Context
    task: object = field(default_factory=asyncio.current_task)
    began: float = field(default_factory=time.monotonic)


@dataclass
class _Session:
    run: _Step | None = None
    steps: dict[tuple[str, str], _Step] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    cost: int | None = 0
    system: str | None = None


class Telemetry:
    """Reports every run in this process, inside `with` or from `instrument()` on.

    Left out, the providers are the global ones. Until it is on, Norma loads no part of
    OpenTelemetry, though the `mcp` package loads its API, and as a client reports spans of its own.
    Each span has the session's id as `gen_ai.conversation.id`:

    - `invoke_agent` is a run or a resume, under the caller's current span. It has `gen_ai.usage.*`
      and `norma.cost`, subagents included, `norma.reason` and `norma.resumed`.
    - `chat MODEL` is one try at an ask. It has `gen_ai.provider.name`, `gen_ai.request.model`,
      `gen_ai.request.max_tokens`, `gen_ai.usage.*`, `gen_ai.response.finish_reasons`, `norma.cost`,
      `norma.cost.held` and `norma.cost.confirmed`, and `norma.purpose` if it is outside the
      conversation. To add up tokens or cost, count these alone.
    - `execute_tool NAME` is a call, even a denied one, with `gen_ai.tool.name`,
      `gen_ai.tool.call.id` and `gen_ai.tool.type`. A subagent's run, and any span that a tool
      starts, falls under it. A call served over MCP has only this span, under the `mcp` package's.

    Costs are in dollars, and are left out when unknown. A failure sets `error.type`: the run's
    reason, the model error's category, or `tool_error`, `denied`, `not_run` or `unknown` for a
    call. A pause is not a failure. The server's address and the response's id are not reported.
    These are the metrics:

    - `gen_ai.client.token.usage`: tokens for each ask, by `gen_ai.token.type`.
    - `gen_ai.client.operation.duration`: seconds for each span, by `gen_ai.operation.name` and
      `error.type`.
    - `norma.cost`: dollars. Where `norma.cost.confirmed` is false, that is an ask's worst case.

    Prompts, replies, tools' input and output, and the text of errors are left out. `content`, or
    `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true`, adds them as `gen_ai.input.messages`,
    `gen_ai.output.messages`, `gen_ai.system_instructions`, `gen_ai.tool.call.arguments` and
    `gen_ai.tool.call.result`. Each ask then carries the whole conversation, without the bytes of
    attachments.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        content: bool | None = None,
    ) -> None:
        asked_for = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        self._content = asked_for if content is None else content
        self._tracer = trace.get_tracer("norma", tracer_provider=tracer_provider)
        meter = metrics.get_meter("norma", meter_provider=meter_provider)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens in and out, for each ask.",
            explicit_bucket_boundaries_advisory=[4**n for n in range(14)],
        )
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "How long each run, ask and call took.",
            explicit_bucket_boundaries_advisory=[2**n / 100 for n in range(14)],
        )
        self._cost = meter.create_counter("norma.cost", "{USD}", "What counts against budgets.")
        self._sessions: dict[Writer, _Session] = {}
        self._asks: set[str] = set()

    def instrument(self, **_: object) -> Self:
        """Start, in place of any other `Telemetry`. `opentelemetry-instrument` calls this too."""
        watchers[:] = [*(each for each in watchers if not isinstance(each, Telemetry)), self]
        return self

    def uninstrument(self) -> None:
        """Stop reporting. It is harmless if this one is not reporting."""
        watchers[:] = [each for each in watchers if each is not self]

    def __enter__(self) -> Self:
        return self.instrument()

    def __exit__(self, *exc_info: object) -> None:
        self.uninstrument()

    def __call__(self, writer: Writer, fact: Fact | None) -> None:
        try:
            self._note(writer, self._sessions.setdefault(writer, _Session()), fact)
        except Exception:  # A span processor is the user's code, and must not end a run.
            _log.warning("a step could not be reported to OpenTelemetry", exc_info=True)

    def _note(self, writer: Writer, session: _Session, fact: Fact | None) -> None:
        match fact:
            case Began() if isinstance(writer, OneCallWriter):
                pass  # Another program's call: no agent ran here.
            case Began(resumed=resumed):
                session.usage, session.cost = Usage(), 0
                about = {"norma.resumed": resumed}
                session.run = self._open(writer, session, "invoke_agent", "", about)
            case Prepared(system=system):
                session.system = system
            case Asked() if fact.ask not in self._asks:  # Each run around it records it again.
                self._asked(writer, session, fact)
            case Settled():
                self._settled(session, fact)
            case Started(call_id, _, call):
                self._started(writer, session, call or _asked_for(writer, call_id))
            case Finished(result):
                self._finished(writer, session, result)
            case Ended(reason, error):
                self._ended(session, reason, error)
            case None:
                self._ended(self._sessions.pop(writer), "unrecorded", None)

    def _asked(self, writer: Writer, session: _Session, fact: Asked) -> None:
        provider, _, model = fact.model.partition(":")
        names = {_PROVIDER: _PROVIDERS.get(provider, provider), _MODEL: model or provider}
        if session.run is not None and _MODEL not in session.run.attributes:
            session.run.attributes |= names
        about: Json = names | {"gen_ai.request.max_tokens": fact.max_tokens or None}
        about |= {"norma.purpose": fact.by, "norma.cost.held": _dollars(fact.held)}
        if self._content and fact.by is None:
            about["gen_ai.input.messages"] = _json(list(map(_message, writer.state.messages)))
            if session.system:
                about["gen_ai.system_instructions"] = _json([_part(Text(session.system))])
        self._asks.add(fact.ask)
        session.steps["ask", fact.ask] = self._open(writer, session, "chat", names[_MODEL], about)

    def _settled(self, session: _Session, fact: Settled) -> None:
        session.usage += fact.usage or Usage()
        session.cost = (
            None if session.cost is None or fact.cost is None else session.cost + fact.cost
        )
        if (step := session.steps.pop(("ask", fact.ask), None)) is None:
            return
        self._asks.discard(fact.ask)
        about: Json = {"norma.cost": _dollars(fact.cost), "norma.cost.confirmed": fact.confirmed}
        dimensions = _dimensions(step)
        if fact.cost is not None:
            self._cost.add(fact.cost / MICRO, dimensions | {"norma.cost.confirmed": fact.confirmed})
        if (usage := fact.usage) is not None:
            about |= _usage(usage)
            self._tokens.record(usage.input, dimensions | {"gen_ai.token.type": "input"})
            self._tokens.record(usage.output, dimensions | {"gen_ai.token.type": "output"})
        if (reply := fact.reply) is not None:
            usual = "tool_call" if reply.calls else "stop"
            reason = usual if fact.ending in (None, "end") else fact.ending
            about["gen_ai.response.finish_reasons"] = [reason]
            if self._content:
                about["gen_ai.output.messages"] = _json(
                    [_message(reply) | {"finish_reason": reason}]
                )
        self._close(step, about, fact.error and _kind(sys.exception()), fact.error)

    def _started(self, writer: Writer, session: _Session, call: ToolCall) -> None:
        about = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.arguments": _json(call.input) if self._content else None,
        }
        step = self._open(writer, session, "execute_tool", call.name, about)
        if again := session.steps.get(("call", call.id)):
            self._close(again, {}, "unfinished", None)
        session.steps["call", call.id] = step

    def _finished(self, writer: Writer, session: _Session, result: ToolResult) -> None:
        if ("call", result.call_id) not in session.steps:  # It was denied, or did not fit.
            self._started(writer, session, _asked_for(writer, result.call_id))
        about = {"gen_ai.tool.call.result": result.text if self._content else None}
        kind = {"ok": None, "error": "tool_error"}.get(result.status, result.status)
        self._close(session.steps.pop(("call", result.call_id)), about, kind, None)

    def _ended(self, session: _Session, reason: str, error: str | None) -> None:
        paused = reason == "needs_approval"
        while session.steps:
            (_, id), step = session.steps.popitem()
            self._asks.discard(id)
            self._close(step, {}, None if paused else "unfinished", None)
        run, session.run = session.run, None
        if run is not None:
            about = _usage(session.usage) | {"norma.cost": _dollars(session.cost)}
            about["norma.reason"] = reason
            self._close(run, about, None if paused or reason == "completed" else reason, error)

    def _open(
        self, writer: Writer, session: _Session, operation: str, what: str, about: Json
    ) -> _Step:
        around = context.get_current()
        if session.run is not None:
            around = trace.set_span_in_context(session.run.span)
        attributes = _given(
            {_OPERATION: operation, "gen_ai.conversation.id": writer.session, **about}
        )
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(f"{operation} {what}".strip(), around, kind, attributes)
        # Not detached, as a step may end in another task: `_close` attaches what was around it.
        context.attach(trace.set_span_in_context(span, around))
        return _Step(span, attributes, around)

    def _close(self, step: _Step, about: Json, kind: str | None, error: str | None) -> None:
        if step.task is asyncio.current_task():
            context.attach(step.around)
        dimensions = _dimensions(step) | _given({"error.type": kind})
        step.span.set_attributes(_given(about) | dimensions)
        if kind:  # A provider's complaint may quote the prompt.
            step.span.set_status(trace.StatusCode.ERROR, error if self._content else None)
        self._duration.record(time.monotonic() - step.began, dimensions)
        step.span.end()


def only_when_on(traced: Callable[..., Any]) -> Callable[..., Any]:
    """For a middleware of the `mcp` package, which would make spans that nobody asked for."""

    def middleware(ctx: Any, call_next: Any) -> Any:
        is_on = any(isinstance(each, Telemetry) for each in watchers)
        return traced(ctx, call_next) if is_on else call_next(ctx)

    return middleware


def _asked_for(writer: Writer, call_id: str) -> ToolCall:
    state = writer.state
    calls = state.turn.calls or [call for each in state.messages[-2:] for call in each.calls]
    return next((call for call in calls if call.id == call_id), ToolCall(call_id, "unknown", {}))


def _kind(error: BaseException | None) -> str:
    """A failed ask is settled while its error is being handled."""
    if isinstance(error, ModelError):
        return error.category
    return "_OTHER" if error is None else type(error).__name__


def _dimensions(step: _Step) -> Json:
    return _given({name: step.attributes.get(name) for name in _DIMENSIONS})


def _given(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}


def _dollars(micros: int | None) -> float | None:
    return None if micros is None else micros / MICRO


def _usage(usage: Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
    }


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _message(message: Message) -> Json:
    role = "tool" if message.results else message.role
    return {"role": role, "parts": list(map(_part, message.blocks))}


def _part(block: ContentBlock) -> Json:
    match block:
        case Text(text):
            return {"type": "text", "content": text}
        case Thinking(text):
            return {"type": "reasoning", "content": text}
        case ToolCall(id, name, input):
            return {"type": "tool_call", "id": id, "name": name, "arguments": input}
        case ToolResult(call_id, _, text):
            return {"type": "tool_call_response", "id": call_id, "response": text}
        case SearchCall(id, query):
            call = {"type": "web_search", "query": query}
            return {
                "type": "server_tool_call",
                "id": id,
                "name": "web_search",
                "server_tool_call": call,
            }
        case SearchResult(id, urls):
            found = {"type": "web_search", "urls": urls}
            return {
                "type": "server_tool_call_response",
                "id": id,
                "server_tool_call_response": found,
            }
    return {"type": "media", "mime_type": block.mime}
