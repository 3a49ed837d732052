"""What both protocols share: what a request can ask, and the order in which a reply is written."""

import base64
import binascii
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from ...core.events import Done, Event, Partial, Progress, Retry, Spent
from ...core.messages import (
    MEDIA_TYPES,
    Citation,
    Json,
    Media,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    json_form,
)
from .replies import ShownReply

T = TypeVar("T")

encode = msgspec.json.Encoder(enc_hook=json_form).encode


class Unserved(Exception):
    """A request is turned away with this HTTP status. The message is fit for any user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class CallAnswer(NamedTuple):
    """A user's yes or no to a call."""

    call_id: str
    approved: bool
    reason: str


@dataclass
class ChatRequest:
    """All that is taken from a browser. With no prompt and no answers, it wants the latest run."""

    chat: str
    message_id: str = ""
    prompt: Sequence[str | Media] = ()
    replaces: bool = False
    """Whether the message is to be answered anew, if it has been answered before."""
    answers: Sequence[CallAnswer] = ()


class ShownExchange(NamedTuple):
    """A user's message, with its id, and the reply to it."""

    id: str
    prompt: Message | None
    reply: ShownReply


class BrowserWire(ABC):
    """Reads one request of a protocol, and writes the reply to it as server-sent events."""

    headers: Json
    """Those of a stream, beyond the usual ones."""
    needs_history: bool
    """Whether a stream tells the earlier exchanges too."""
    reply: ShownReply

    def __init__(self) -> None:
        self._frames: list[bytes] = []
        self._open: type[Text | Thinking] | None = None
        self._before_delta = b""
        self._known: set[str] = set()

    @abstractmethod
    def read(self, body: Json) -> ChatRequest:
        """What a POST asks for. Raises `Unserved` if it is not of this protocol."""

    @abstractmethod
    def messages(self, exchanges: Sequence[ShownExchange]) -> list[Json]:
        """A conversation, in the form in which the protocol's client keeps one."""

    def nothing_to_follow(self, request: ChatRequest) -> bytes | None:
        """The whole stream for a session that has no run. None is a response with no content."""
        return None

    def begin(self, request: ChatRequest, exchanges: Sequence[ShownExchange]) -> bytes:
        """The start of a stream, which is to tell the reply of the last of `exchanges`.

        A browser that answers calls has the reply up to those, so that part is not written.
        """
        self.reply = exchanges[-1].reply
        self._known = {each.call_id.partition("/")[0] for each in request.answers}
        self._began(request, exchanges)
        if not self._known:
            self._caught_up()
        return self._written()

    def write(self, event: Event) -> bytes:
        """The frames for the run's next event. Before a `Done`, set the reply's `waiting`."""
        reply = self.reply
        if type(event) is self._open and isinstance(event, Text | Thinking):  # Nearly every event.
            step = reply.steps[-1]
            (step.text if type(event) is Text else step.thinking).append(event.text)
            return b"%b%b}\n\n" % (self._before_delta, encode(event.text))
        if self._known and self._is_news(event):
            self._known.clear()
            self._caught_up()
        if self._known:
            reply.add(event)
        else:
            self._tell(event)
        return self._written()

    def _is_news(self, event: Event) -> bool:
        if type(event) is ToolResult:
            return any(call.id in self._known for call in self.reply.steps[-1].calls)
        return type(event) is Done

    def _tell(self, event: Event) -> None:
        reply = self.reply
        opens_step = reply.opens_step(event)
        if isinstance(event, Text | Thinking | ToolCall | Done):
            self._close()
        before = self._size()
        reply.add(event)
        if opens_step:
            self._next_step()
        match event:
            case Text(text) if not reply.is_typed:
                self._say(Text, text)
            case Thinking(text):
                self._say(Thinking, text)
            case Citation(url) if self._size() != before:
                self._cited(url)
            case ToolCall():
                self._call(event)
            case ToolResult():
                self._result(event)
            case Progress():
                self._progress({"toolCallId": event.call_id, "text": event.text})
            case Partial():
                self._answer()
            case Retry() if not opens_step and self._size() != before:
                self._close()
                self._voided()
            case Spent():
                self._spent()
            case Done():
                self._ended(event)

    def _size(self) -> tuple[int, int, int, bool]:
        step = self.reply.steps[-1]
        return len(step.thinking), len(step.text), len(step.sources), self.reply.answer is None

    def _say(self, kind: type[Text | Thinking], text: str) -> None:
        """Open a run of pieces. All but the delta of their frames is encoded once."""
        if text:
            self._open = kind
            self._before_delta = b'data: %b,"delta":' % encode(self._opened(kind))[:-1]
            self._frames.append(b"%b%b}\n\n" % (self._before_delta, encode(text)))

    def _close(self) -> None:
        if self._open is not None:
            self._closed(self._open)
            self._open = None

    def _send(self, type: str, **fields: Any) -> None:
        self._frames.append(b"data: %b\n\n" % encode({"type": type, **fields}))

    def _written(self) -> bytes:
        frames = b"".join(self._frames)
        self._frames.clear()
        return frames

    @abstractmethod
    def _began(self, request: ChatRequest, exchanges: Sequence[ShownExchange]) -> None: ...
    @abstractmethod
    def _caught_up(self) -> None:
        """From here on, events are new to the browser."""

    @abstractmethod
    def _next_step(self) -> None: ...
    @abstractmethod
    def _opened(self, kind: type[Text | Thinking]) -> Json:
        """Start a text or a thought, and give the fields of its pieces, all but `delta`."""

    @abstractmethod
    def _closed(self, kind: type[Text | Thinking]) -> None: ...
    @abstractmethod
    def _cited(self, url: str) -> None: ...
    @abstractmethod
    def _call(self, call: ToolCall) -> None: ...
    @abstractmethod
    def _result(self, result: ToolResult) -> None: ...
    @abstractmethod
    def _progress(self, data: Json) -> None: ...
    @abstractmethod
    def _answer(self) -> None: ...
    @abstractmethod
    def _voided(self) -> None:
        """Some of what was written of the last step is no longer in it."""

    @abstractmethod
    def _spent(self) -> None: ...
    @abstractmethod
    def _ended(self, done: Done) -> None: ...


def read_as(kind: type[T], value: object) -> T:
    """Part of a request as a type. Raises `Unserved`, which names the field that does not fit."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Unserved(400, f"The request cannot be read: {error}.") from None


def attachment(mime: str, encoded: str, name: str | None = None) -> str | Media:
    """A file that came in base64, as part of a prompt. Raises `Unserved` if it cannot be one."""
    mime = mime.partition(";")[0].strip().lower()
    if mime not in MEDIA_TYPES and not mime.startswith("text/"):
        raise Unserved(415, "Only text files, PDFs and PNG, JPEG, GIF or WebP images can be sent.")
    try:
        data = base64.b64decode(encoded, validate=True)
        if mime in MEDIA_TYPES:
            return Media(mime, data, name=name)
        return f"{name or 'A file'}:\n{data.decode('utf-8-sig')}"
    except UnicodeError:
        raise Unserved(400, "A text file must be saved as UTF-8.") from None
    except (binascii.Error, ValueError):
        raise Unserved(400, "A file's contents are not base64.") from None


def no_links() -> Unserved:
    """For a file that is given by its address, which the server would have to fetch."""
    return Unserved(400, "A file must be sent itself, and not as a link.")


def in_base64(media: Media) -> str:
    """The bytes of an image or a PDF."""
    return base64.b64encode(media.data or b"").decode()
