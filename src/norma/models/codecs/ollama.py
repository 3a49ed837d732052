"""Ollama's own format: only here can it be given a window, and told not to drop input."""

from typing import Any, ClassVar

import msgspec

from ...core.messages import Json, Media, Message, Thinking, Usage
from ...core.openai_format import said
from ..attachments import is_image
from ..draft import Draft
from ..errors import stream_error
from ..request import Request
from ..settings import SAMPLING
from ..sse import JsonLines
from .base import Codec, Framing, Reader, decode, in_base64, present, stop_for, to_text
from .chat import after_system, function_tool

_STOPS = {"stop": "end", "length": "length", "load": "error", "unload": "error"}


class Ollama(Codec):
    """The format of Ollama's `/api/chat`."""

    path = "/api/chat"
    framing_tokens = 512
    alternates = False
    documents = (b"<",)
    sampling: ClassVar = {name: name for name in SAMPLING} | {
        "repetition_penalty": "repeat_penalty"
    }

    def objection(self, media: Media) -> str | None:
        """Object to anything but an image that is given as bytes."""
        if media.data is None or not is_image(media):
            return "is not an image given as bytes, the only kind that Ollama takes"
        return None

    def items(self, message: Message) -> list[Json]:
        """A message for each result, and then one with the text and all the images."""
        if message.role == "assistant":
            thinking = "".join(b.text for b in message.blocks if isinstance(b, Thinking))
            calls = [
                {"id": call.id, "function": {"name": call.name, "arguments": call.input}}
                for call in message.calls
            ]
            reply = {"role": "assistant", "content": message.text}
            return [reply | present(thinking=thinking, tool_calls=calls)]
        items: list[Json] = []
        media = [block for block in message.blocks if isinstance(block, Media)]
        for result in message.results:
            called = {"tool_name": result.name, "tool_call_id": result.call_id}
            items.append({"role": "tool", "content": said(result)} | called)
            media += result.media
        if (text := message.text) or media:
            images = list(map(in_base64, media))
            items.append({"role": "user", "content": text} | present(images=images))
        return items

    @property
    def can_require_calls(self) -> bool:
        """Its own API has no way to."""
        return False

    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """A streaming request. Its tools are left out when they may not be called."""
        settings, setup = self.settings, request.setup
        options = {"num_predict": max_tokens, **self.sampled} | present(num_ctx=settings.window)
        body: Json = {"model": self.model, "stream": True, "options": options}
        if settings.guards.truncation:
            body |= {"truncate": False, "shift": False}
        return body | present(
            think=self._think(),
            tools=list(map(function_tool, setup.tools)) if request.may_call else None,
            format=request.output,
            messages=after_system(setup.system, items),
        )

    def _think(self) -> str | bool | None:
        """A model that has no levels refuses one, so none is sent that the user did not name."""
        thinking, rules = self.settings.thinking, self.rules.thinking
        if self.tuning.effort and (self.settings.effort or (rules and rules.efforts)):
            return self.tuning.effort
        return self.tuning.switch if thinking is None else bool(thinking)

    def frames(self) -> Framing:
        """One JSON value a line."""
        return JsonLines()

    def reader(self, draft: Draft) -> Reader:
        """A reader of Ollama's chat chunks."""
        return _OllamaReader(draft)


class _Message(msgspec.Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Json] | None = None


class _Line(msgspec.Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: Any = None


_lines = msgspec.json.Decoder(_Line)


class _OllamaReader(Reader):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._tags = draft.think_tags()

    def event(self, data: bytes) -> None:
        line, draft = decode(_lines, data), self.draft
        if line.error:
            raise stream_error(line.error)
        if (message := line.message) is not None:
            if message.thinking:
                draft.thinking(message.thinking)
            if message.content:
                self._tags.write(message.content)
            for call in message.tool_calls or ():
                self._tags.flush()
                part = draft.open("call", call.get("id") or "", call["function"]["name"])
                draft.add(part, to_text(call["function"].get("arguments")) or "{}")
                draft.close(part)
        if line.done:
            self._tags.flush()
            self.done, draft.stop = True, stop_for(line.done_reason or "stop", _STOPS)
            draft.report(Usage(line.prompt_eval_count or 0, line.eval_count or 0))

    def whole(self, body: bytes) -> None:
        self.event(body)
