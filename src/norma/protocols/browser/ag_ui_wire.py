"""AG-UI 1.0, as the `HttpAgent` of the `@ag-ui/client` package speaks it.

Every stream starts with the journal's messages, which replace the client's. A pause ends it with an
interrupt for each waiting call, under the id of that call.
"""

from collections.abc import Iterator, Sequence

import msgspec

from ...core.events import Done
from ...core.messages import Json, Media, Message, Text, Thinking, ToolCall, ToolResult, text_of
from .replies import CANCELLED, ShownReply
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

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}
_OWN_ACTIVITIES = {"@ag-ui/client": {"authoritativeActivityTypes": ["answer", "sources"]}}
"""Without this, the client keeps an activity of ours that a snapshot leaves out."""


class _AgUiSource(msgspec.Struct, rename="camel"):
    type: str
    value: str
    mime_type: str = ""


class _AgUiPart(msgspec.Struct):
    type: str
    text: str = ""
    source: _AgUiSource | None = None


class _AgUiMessage(msgspec.Struct):
    id: str
    role: str
    content: object = None


class _AgUiApproval(msgspec.Struct, forbid_unknown_fields=True):
    """Changed arguments are refused, since ignoring them would run a call that nobody meant."""

    approved: bool
    reason: str = ""


class _AgUiResume(msgspec.Struct, rename="camel"):
    interrupt_id: str
    status: str
    payload: object = None


class _AgUiBody(msgspec.Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[_AgUiMessage] = []
    resume: list[_AgUiResume] | None = None


class AgUiWire(BrowserWire):
    """One request of an AG-UI client, and the reply to it."""

    needs_history = True

    def __init__(self) -> None:
        super().__init__()
        self.headers = {}
        self._run_id = ""
        self._ids: Json = {}
        self._earlier: list[Json] = []
        self._thoughts: dict[str, None] = {}
        """The ids of the reasoning that the client has. It lets go of none by itself."""

    def read(self, body: Json) -> ChatRequest:
        """Take the last message if it is the user's, and else the answers to interrupts."""
        given = read_as(_AgUiBody, body)
        self._run_id = given.run_id
        self._thoughts = {each.id: None for each in given.messages if each.role == "reasoning"}
        request = ChatRequest(given.thread_id)
        answers = [_call_answer(each) for each in given.resume or ()]
        last = given.messages[-1] if given.messages else None
        # The client lets a user move on only by cancelling, and a new prompt denies what waits.
        if last and last.role == "user" and not any(each.approved for each in answers):
            request.message_id = last.id
            request.prompt = list(_prompt(last.content)) or [""]
        else:
            request.answers = answers
        return request

    def messages(self, exchanges: Sequence[ShownExchange]) -> list[Json]:
        """As AG-UI's `Message`s."""
        messages: list[Json] = []
        for id, prompt, reply in exchanges:
            if prompt is not None:
                messages.append({"id": id, "role": "user", "content": _content(prompt)})
            messages += _reply_messages(reply)
        return messages

    def nothing_to_follow(self, request: ChatRequest) -> bytes | None:
        """A run that does nothing."""
        ids = {"threadId": request.chat, "runId": self._run_id or request.chat}
        self._send("RUN_STARTED", **ids, protocolVersion="1.0")
        self._send("RUN_FINISHED", **ids, outcome={"type": "success"})
        return self._written()

    def _began(self, request: ChatRequest, exchanges: Sequence[ShownExchange]) -> None:
        self._ids = {"threadId": request.chat, "runId": self._run_id or self.reply.id}
        self._earlier = self.messages(exchanges)
        self._send("RUN_STARTED", **self._ids, protocolVersion="1.0")

    def _caught_up(self) -> None:
        messages = [*self._earlier, *_reply_messages(self.reply)]
        if not any(each["role"] == "reasoning" for each in messages):
            messages += [{"id": id, "role": "reasoning", "content": ""} for id in self._thoughts]
        self._send("MESSAGES_SNAPSHOT", messages=messages, metadata=_OWN_ACTIVITIES)

    def _next_step(self) -> None:
        """Each step's messages have ids of their own, which is all that marks it."""

    def _opened(self, kind: type[Text | Thinking]) -> Json:
        id = self._message_id(kind)
        if kind is Text:
            self._send("TEXT_MESSAGE_START", messageId=id, role="assistant")
            return {"type": "TEXT_MESSAGE_CONTENT", "messageId": id}
        self._thoughts[id] = None
        self._send("REASONING_START", messageId=id)
        self._send("REASONING_MESSAGE_START", messageId=id, role="reasoning")
        return {"type": "REASONING_MESSAGE_CONTENT", "messageId": id}

    def _closed(self, kind: type[Text | Thinking]) -> None:
        id = self._message_id(kind)
        if kind is Text:
            self._send("TEXT_MESSAGE_END", messageId=id)
        else:
            self._send("REASONING_MESSAGE_END", messageId=id)
            self._send("REASONING_END", messageId=id)

    def _message_id(self, kind: type[Text | Thinking]) -> str:
        return _step_id(self.reply, len(self.reply.steps), kind)

    def _cited(self, url: str) -> None:
        self._update(_sources_message(self.reply, len(self.reply.steps)))

    def _update(self, activity: Json) -> None:
        fields = {name: activity[name] for name in ("activityType", "content")}
        self._send("ACTIVITY_SNAPSHOT", messageId=activity["id"], **fields)

    def _call(self, call: ToolCall) -> None:
        parent = self._message_id(Text)
        self._send(
            "TOOL_CALL_START", toolCallId=call.id, toolCallName=call.name, parentMessageId=parent
        )
        self._send("TOOL_CALL_ARGS", toolCallId=call.id, delta=text_of(call.input))
        self._send("TOOL_CALL_END", toolCallId=call.id)

    def _result(self, result: ToolResult) -> None:
        message = _tool_message(self.reply, result)
        self._send(
            "TOOL_CALL_RESULT",
            messageId=message["id"],
            toolCallId=result.call_id,
            content=message["content"],
            metadata=message["metadata"],
        )

    def _progress(self, data: Json) -> None:
        self._send("CUSTOM", name="progress", value=data)

    def _answer(self) -> None:
        self._update(_answer_message(self.reply))

    def _voided(self) -> None:
        self._caught_up()

    def _spent(self) -> None:
        self._send("CUSTOM", name="spent", value=self.reply.figures)

    def _ended(self, done: Done) -> None:
        reply = self.reply
        if reply.answer is not None:
            self._answer()
        elif reply.is_typed:
            self._voided()
        self._spent()
        usage = [reply.figures["usage"]]
        if reply.failure:
            self._send("RUN_ERROR", message=reply.failure, code=done.reason, usage=usage)
            return
        outcome: Json = {"type": "cancelled" if done.reason in CANCELLED else "success"}
        if reply.waiting:
            outcome = {"type": "interrupt", "interrupts": list(map(_interrupt, reply.waiting))}
        result = {} if reply.answer is None else {"result": reply.answer}
        self._send("RUN_FINISHED", **self._ids, **result, outcome=outcome, usage=usage)


def _call_answer(resume: _AgUiResume) -> CallAnswer:
    if resume.status != "resolved":
        return CallAnswer(resume.interrupt_id, False, "")
    given = read_as(_AgUiApproval, resume.payload)
    return CallAnswer(resume.interrupt_id, given.approved, given.reason)


def _prompt(content: object) -> Iterator[str | Media]:
    if isinstance(content, str):
        yield content
        return
    for part in read_as(list[_AgUiPart], content):
        if part.type == "text":
            yield part.text
        elif part.source is None:
            raise Unserved(400, "A part of the message is neither text nor a file.")
        elif part.source.type != "data":
            raise no_links()
        else:
            yield attachment(part.source.mime_type, part.source.value)


def _content(prompt: Message) -> str | list[Json]:
    if not any(isinstance(block, Media) for block in prompt.blocks):
        return prompt.text
    parts: list[Json] = []
    for block in prompt.blocks:
        if isinstance(block, Text):
            parts.append({"type": "text", "text": block.text})
        elif isinstance(block, Media):
            source = {"type": "data", "value": in_base64(block), "mimeType": block.mime}
            if block.url:
                source |= {"type": "url", "value": block.url}
            kind = "image" if block.mime.startswith("image/") else "document"
            parts.append({"type": kind, "source": source})
    return parts


def _step_id(reply: ShownReply, number: int, kind: type[Text | Thinking]) -> str:
    return f"{reply.id}-{number}" if kind is Text else f"{reply.id}-{number}-reasoning"


def _activity(id: str, kind: str, content: Json) -> Json:
    return {"id": f"{id}-{kind}", "role": "activity", "activityType": kind, "content": content}


def _answer_message(reply: ShownReply) -> Json:
    return _activity(reply.id, "answer", {"value": reply.answer})


def _sources_message(reply: ShownReply, number: int) -> Json:
    pages = [{"url": url, "title": title} for url, title in reply.steps[number - 1].sources.items()]
    return _activity(_step_id(reply, number, Text), "sources", {"pages": pages})


def _reply_messages(reply: ShownReply) -> Iterator[Json]:
    for number, step in enumerate(reply.steps, 1):
        if step.thinking:
            id = _step_id(reply, number, Thinking)
            yield {"id": id, "role": "reasoning", "content": "".join(step.thinking)}
        said: Json = {}
        if step.text:
            said["content"] = "".join(step.text)
        if step.calls:
            said["toolCalls"] = list(map(_tool_call, step.calls))
        if said:
            yield {"id": _step_id(reply, number, Text), "role": "assistant", **said}
        for call in step.calls:
            if call.id in reply.results:
                yield _tool_message(reply, reply.results[call.id])
        if step.sources:
            yield _sources_message(reply, number)
    if reply.answer is not None:
        yield _answer_message(reply)


def _tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": text_of(call.input)}
    return {"id": call.id, "type": "function", "function": function}


def _tool_message(reply: ShownReply, result: ToolResult) -> Json:
    content = reply.error_of(result) if result.is_error else text_of(reply.output_of(result))
    return {
        "id": f"{result.call_id}-result",
        "role": "tool",
        "toolCallId": result.call_id,
        "content": content,
        "metadata": {"status": result.status},
    }


def _interrupt(call: ToolCall) -> Json:
    """A subagent's call is in no message, so each interrupt spells its call out."""
    return {
        "id": call.id,
        "reason": "tool_call",
        "toolCallId": call.id.partition("/")[0],
        "message": f"Allow {call.name}?",
        "responseSchema": _APPROVAL_SCHEMA,
        "metadata": {"name": call.name, "input": call.input},
    }
