"""The UI message stream of Vercel's AI SDK, as `useChat` speaks it in version 7 of `ai`.

A run is one assistant message, also across a pause. A call's approval has the id of the call.
"""

from collections.abc import Iterator, Sequence

import msgspec

from ...core.events import Done
from ...core.messages import Json, Media, Message, Text, Thinking, ToolCall, ToolResult
from .replies import CANCELLED, PAUSED, BrowserStep, ShownReply
from .wire import (
    BrowserWire,
    CallAnswer,
    ChatRequest,
    ShownExchange,
    Unserved,
    attachment,
    in_base64,
    no_links,
    read_as,
)

_NAMES = {Text: "text", Thinking: "reasoning"}


class _SdkApproval(msgspec.Struct):
    id: str
    approved: bool = False
    reason: str | None = None


class _SdkPart(msgspec.Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    state: str = ""
    approval: _SdkApproval | None = None


class _SdkMessage(msgspec.Struct):
    id: str
    role: str
    parts: list[_SdkPart]


class _SdkBody(msgspec.Struct, rename="camel"):
    id: str
    messages: list[object] = []
    message: object = None
    """In place of `messages`, from a client that sends only its last."""
    trigger: str = ""
    message_id: str | None = None


class AiSdkWire(BrowserWire):
    """One request of `useChat`, and the reply to it."""

    needs_history = False

    def __init__(self) -> None:
        super().__init__()
        self.headers = {"x-vercel-ai-ui-message-stream": "v1"}
        self._answered: list[str] = []
        self._announced: set[str] = set()
        """The calls that the browser is known to have a part for."""

    def read(self, body: Json) -> ChatRequest:
        """Take the last message: a user's as a prompt, and an assistant's for its approvals."""
        given = read_as(_SdkBody, body)
        if not (given.messages or given.message):
            raise Unserved(400, "The request has no message.")
        last = read_as(_SdkMessage, given.message or given.messages[-1])
        if last.role == "user":
            replaces = given.trigger == "regenerate-message" or given.message_id == last.id
            return ChatRequest(given.id, last.id, list(_prompt(last)) or [""], replaces)
        answers = [
            CallAnswer(part.approval.id, part.approval.approved, part.approval.reason or "")
            for part in _last_step(last.parts)
            if part.state == "approval-responded" and part.approval is not None
        ]
        if not answers:
            raise Unserved(400, "The last message is neither the user's nor an answer to a call.")
        return ChatRequest(given.id, answers=answers)

    def messages(self, exchanges: Sequence[ShownExchange]) -> list[Json]:
        """As `UIMessage`s."""
        messages: list[Json] = []
        for id, prompt, reply in exchanges:
            if prompt is not None:
                messages.append({"id": id, "role": "user", "parts": list(_user_parts(prompt))})
            parts = list(_reply_parts(reply))
            messages.append(
                {"id": reply.id, "role": "assistant", "metadata": reply.figures, "parts": parts}
            )
        return messages

    def _began(self, request: ChatRequest, exchanges: Sequence[ShownExchange]) -> None:
        self._answered = [each.call_id for each in request.answers]
        self._send("start", messageId=self.reply.id)

    def _caught_up(self) -> None:
        if not self._answered:
            self._send("start-step")
        self._announced.update(self._answered)

    def _next_step(self) -> None:
        self._send("finish-step")
        self._send("start-step")
        self._answered = []

    def _opened(self, kind: type[Text | Thinking]) -> Json:
        name = _NAMES[kind]
        self._send(f"{name}-start", id=name)
        return {"type": f"{name}-delta", "id": name}

    def _closed(self, kind: type[Text | Thinking]) -> None:
        self._send(f"{_NAMES[kind]}-end", id=_NAMES[kind])

    def _cited(self, url: str) -> None:
        self._send(**_source(self.reply.steps[-1], url))

    def _call(self, call: ToolCall) -> None:
        if call.id not in self._announced:
            self._announced.add(call.id)
            fields = {"toolCallId": call.id, "toolName": call.name, "input": call.input}
            self._send("tool-input-available", **fields)

    def _result(self, result: ToolResult) -> None:
        id = result.call_id
        for call in self.reply.steps[-1].calls:
            if call.id == id:
                self._call(call)
        if id not in self._announced:
            return
        if result.status == "ok":
            self._send("tool-output-available", toolCallId=id, output=self.reply.output_of(result))
        elif result.status == "denied":
            self._send("tool-output-denied", toolCallId=id)
        else:
            self._send("tool-output-error", toolCallId=id, errorText=self.reply.error_of(result))

    def _progress(self, data: Json) -> None:
        self._send("data-progress", data=data, transient=True)

    def _answer(self) -> None:
        self._send("data-answer", id="answer", data=self.reply.answer)

    def _voided(self) -> None:
        """A client can only drop all of a step, so what is left of it is written again."""
        step = self.reply.steps[-1]
        self._send("reset-step")
        self._announced.clear()
        self._say(Thinking, "".join(step.thinking))
        self._close()
        self._say(Text, "".join(step.text))
        for url in step.sources:
            self._cited(url)

    def _spent(self) -> None:
        self._send("message-metadata", messageMetadata=self.reply.figures)

    def _ended(self, done: Done) -> None:
        reply = self.reply
        if done.reason == PAUSED:
            self._ask_for_approval()
        elif self._answered and not reply.failure:
            self._next_step()  # Else a client would send the same answers again, for ever.
        if reply.is_typed and done.reason != PAUSED:
            self._answer()
        self._send("finish-step")
        self._spent()
        if reply.failure:
            self._send("error", errorText=reply.failure)
        elif done.reason in CANCELLED:
            self._send("abort")
        else:
            self._send("finish", finishReason="tool-calls" if done.reason == PAUSED else "stop")
        self._frames.append(b"data: [DONE]\n\n")

    def _ask_for_approval(self) -> None:
        reply = self.reply
        shown = _calls_shown(reply, reply.steps[-1])
        if self._answered or shown != reply.steps[-1].calls:
            self._voided()
            self._close()
        for call in shown:
            if call.id not in self._announced and call.id in reply.results:
                self._result(reply.results[call.id])
            self._call(call)
        for call in reply.waiting:
            self._send("tool-approval-request", approvalId=call.id, toolCallId=call.id)


def _last_step(parts: list[_SdkPart]) -> list[_SdkPart]:
    starts = [index for index, part in enumerate(parts) if part.type == "step-start"]
    return parts[max(starts, default=0) :]


def _prompt(message: _SdkMessage) -> Iterator[str | Media]:
    for part in message.parts:
        if part.type == "text" and part.text:
            yield part.text
        elif part.type == "file":
            heading, _, encoded = part.url.partition(",")
            if not (heading.startswith("data:") and heading.endswith(";base64")):
                raise no_links()
            yield attachment(part.media_type, encoded, part.filename)


def _user_parts(prompt: Message) -> Iterator[Json]:
    for block in prompt.blocks:
        if isinstance(block, Text):
            yield {"type": "text", "text": block.text}
        elif isinstance(block, Media):
            url = block.url or f"data:{block.mime};base64,{in_base64(block)}"
            named = {"filename": block.name} if block.name else {}
            yield {"type": "file", "mediaType": block.mime, "url": url, **named}


def _source(step: BrowserStep, url: str) -> Json:
    return {"type": "source-url", "sourceId": url, "url": url, "title": step.sources[url]}


def _calls_shown(reply: ShownReply, step: BrowserStep) -> list[ToolCall]:
    """At a pause, those that only queue behind the waiting ones are left out.

    A client sends its answers once every call of the step has a result or an answer.
    """
    if not reply.waiting or step is not reply.steps[-1]:
        return step.calls
    return [*(call for call in step.calls if call.id in reply.results), *reply.waiting]


def _reply_parts(reply: ShownReply) -> Iterator[Json]:
    for step in reply.steps:
        yield {"type": "step-start"}
        if step.thinking:
            yield {"type": "reasoning", "text": "".join(step.thinking), "state": "done"}
        if step.text:
            yield {"type": "text", "text": "".join(step.text), "state": "done"}
        for url in step.sources:
            yield _source(step, url)
        for call in _calls_shown(reply, step):
            named = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.input}
            yield named | _call_state(reply, call)
    if reply.answer is not None:
        yield {"type": "data-answer", "id": "answer", "data": reply.answer}


def _call_state(reply: ShownReply, call: ToolCall) -> Json:
    result = reply.results.get(call.id)
    if call in reply.waiting:
        return {"state": "approval-requested", "approval": {"id": call.id}}
    if result is None:
        return {"state": "input-available"}
    if result.status == "ok":
        return {"state": "output-available", "output": reply.output_of(result)}
    if result.status == "denied":
        return {"state": "output-denied", "approval": {"id": call.id, "approved": False}}
    return {"state": "output-error", "errorText": reply.error_of(result)}
