"""What every codec does."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, TypeVar, cast

import msgspec

from ...core.failures import Failure, ModelError, Overflow, Refused
from ...core.messages import Json, Media, Message
from ...core.text import one_line
from ..draft import Draft
from ..request import Request, Stop
from ..settings import Settings
from ..sse import EventStream

T = TypeVar("T")


class Framing(Protocol):
    def feed(self, chunk: bytes) -> list[bytes]: ...
    def close(self) -> list[bytes]: ...


class Reader(ABC):
    """Reads one reply into a draft."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.done = False
        """Whether the stream's terminator has come."""

    @abstractmethod
    def event(self, data: bytes) -> None: ...

    @abstractmethod
    def whole(self, body: bytes) -> None:
        """Read a reply from a server that did not stream."""


class Codec(ABC):
    path: str
    """Below the base URL."""
    count_path: str | None = None
    """Where the provider counts a prompt's tokens, if it does."""
    framing_tokens = 64
    """What the provider adds to a prompt, at most: templates, and its guide to the tools."""
    alternates: ClassVar[bool] = True
    """Whether the conversation must open with the user."""
    legal_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(self, model: str, settings: Settings, official: bool) -> None:
        """`official` says that the server is the format's owner, not a compatible one."""
        self.model, self.settings, self.official = model, settings, official

    @abstractmethod
    def headers(self, key: str | None) -> dict[str, str]: ...

    @abstractmethod
    def items(self, message: Message) -> list[Json]:
        """The wire form of a message. It is repaired, and has only what this model may see."""

    @abstractmethod
    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json: ...

    @abstractmethod
    def reader(self, draft: Draft) -> Reader: ...

    @abstractmethod
    def media_tokens(self, media: Media) -> int:
        """The most that an attachment given as bytes can count for."""

    def frames(self) -> Framing:
        return EventStream()

    def mark(self, items: list[Json]) -> list[Json]:
        """The newest items, with whatever asks the provider to cache up to there."""
        return items

    def count_body(self, body: Json) -> Json:
        """The request for `count_path`, from the request that is to be counted."""
        return body

    def read_count(self, answer: Json) -> int:
        return int(answer["input_tokens"])

    @property
    def thinking_tokens(self) -> int:
        """Output that must be allowed before any of the answer can come."""
        thinking = self.settings.thinking
        return max(1024, thinking) if type(thinking) is int and thinking > 0 else 0

    @property
    def choices(self) -> int:
        return int(self.settings.extra.get("n") or 1)

    def wire_id(self, id: str) -> str:
        """A call's id as this provider allows it. The same id always maps to the same one."""
        return id if self.legal_id.fullmatch(id) else hashlib.sha256(id.encode()).hexdigest()[:24]


def present(**fields: Any) -> Json:
    """The fields that are set. Zero and False are; None and an empty list are not."""
    return {key: value for key, value in fields.items() if value not in (None, [], (), "")}


def decode(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError):
        pass
    try:  # msgspec refuses half an emoji, which comes when one is split between two events.
        plain = json.loads(data.decode(errors="replace"), strict=False)
        return cast(T, msgspec.convert(plain, decoder.type))
    except (ValueError, RecursionError) as error:
        raise malformed(data, error) from None


def malformed(data: bytes, error: Exception) -> ModelError:
    start = one_line(data[:400].decode(errors="replace"), 100)
    return ModelError(f"the reply cannot be read ({one_line(str(error))}): {start}", "malformed")


def stop_for(reason: str, known: Mapping[str, str], detail: str = "") -> Stop | Failure:
    """`known` maps a provider's reasons to a `Stop`, "refused", "overflow" or "error"."""
    said = f"{reason}: {one_line(detail)}" if detail else reason
    match known.get(reason.lower()):
        case "end" | "length" | "paused" as stop:
            return stop
        case "refused":
            return Refused(f"the model or its provider would not answer ({said}): reword the task")
        case "overflow":
            return Overflow(f"the reply ran into the end of the context window ({said})")
        case "error":
            return ModelError(f"the reply failed ({said})", "malformed")
    return ModelError(f"the reply stopped for an unknown reason ({one_line(said)})", "bad_request")
