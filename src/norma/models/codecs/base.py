"""What every codec does."""

import base64
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Protocol, TypeVar, cast

import msgspec

from ...catalog import rules_for
from ...core.failures import Failure, ModelError, Overflow, Refused
from ...core.messages import Json, Media, Message, ToolCall
from ...core.text import clean, clean_json, one_line
from ..attachments import is_image, pixels
from ..draft import Draft
from ..lessons import Lessons
from ..media import Flat, most_tokens
from ..request import ANY_TOOL, CachePlan, Request, SearchSettings, Stop
from ..settings import ModelSettings
from ..sse import EventStream
from ..tuning import tune

T = TypeVar("T")


class Framing(Protocol):
    """Cuts the bytes of a stream into events, wherever its chunks happen to end."""

    def feed(self, chunk: bytes) -> list[bytes]:
        """Take the next chunk, and give the data of each event that it completes."""

    def close(self) -> list[bytes]:
        """Give whatever whole event is left once the stream has ended."""


class Reader(ABC):
    """Reads one reply into a draft."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.done = False
        """Whether the stream's terminator has come."""

    def begin(self) -> None:
        """A gateway that loses its upstream may start a second reply in the same stream."""
        if any(part.pieces or part.name for part in self.draft.parts):
            raise ModelError("the reply broke off and began again", "cut")

    @abstractmethod
    def event(self, data: bytes) -> None:
        """Read one event of a stream. Raises `ModelError` if it is an error, or unreadable."""

    @abstractmethod
    def whole(self, body: bytes) -> None:
        """Read a reply from a server that did not stream."""


LOOK_BACK = 18
"""Claude finds what was cached at most 20 blocks before a mark."""


class Codec(ABC):
    """One wire format, set up for one model. It does no I/O, and does not change once made."""

    path: str
    """Below the base URL."""
    count_path: str | None = None
    """Where the provider counts a prompt's tokens, if it does."""
    counted: ClassVar[tuple[str, ...]] = ()
    """The fields of a request that the counter takes."""
    count_field: ClassVar[str] = "input_tokens"
    framing_tokens: int
    """What the provider adds to a prompt, at most: templates, and its guide to the tools."""
    alternates: ClassVar[bool] = True
    """Whether the conversation must open with the user."""
    documents: ClassVar[tuple[bytes, ...]] = (b"{", b"[", b"<")
    """The first bytes of a body that is not a stream."""
    hides_cuts: ClassVar[bool] = False
    """Whether a compatible server may call a reply complete that it has cut."""
    pauses: ClassVar[bool] = False
    """Whether a reply may stop amid the provider's searches, to go on when it is sent back."""
    takes_links: ClassVar[bool] = True
    family: ClassVar[str] = ""
    """Whose format it is. That family's newest formula prices media for an unknown model."""
    has_budget: ClassVar[bool] = False
    """Whether the format can give thinking a budget in tokens."""
    flat = Flat()
    """Holds for the requests that this codec writes. Others' may ask for a higher resolution."""
    claude_image_mb = 5
    has_long_cache = False
    """Whether its marks can ask for the cache that lasts an hour."""
    sampling: ClassVar[dict[str, str]] = {}
    """The settings that the provider has, and its name for each."""
    legal_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def __init__(
        self, model: str, settings: ModelSettings, official: bool, lessons: Lessons
    ) -> None:
        """`official` says that the server is the format's owner, not a compatible one."""
        self.model, self.official, self.lessons = model, official, lessons
        self.rules = rules_for(model)
        self.is_claude = (self.rules.family or self.family) == "claude"
        unset: Json = dict.fromkeys(lessons.without - {"schema", "tool_choice", "stream_options"})
        self.settings = replace(settings, **unset)
        self.tuning = tune(self.settings, self.rules, self._sampling(), has_budget=self.has_budget)
        self.sampled = {self.sampling[name]: value for name, value in self.tuning.sampling.items()}
        self._prepare()

    def _sampling(self) -> Collection[str]:
        """The sampling settings that this server takes."""
        return self.sampling

    def _prepare(self) -> None:  # noqa: B027 - most formats have nothing to add.
        """Work out whatever else stays the same from request to request."""

    @property
    def can_require_calls(self) -> bool:
        """Whether a request can make the model call a tool. Claude refuses that as it thinks."""
        thinks = self.is_claude and self.tuning.thinks
        return not thinks and "tool_choice" not in self.lessons.without

    def options(self, request: Request) -> list[str]:
        """What a request carries that it could do without, by the names in `Lessons.without`."""
        given = {
            "schema": request.output is not None,
            "tool_choice": request.must_call is not None,
            "effort": bool(self.settings.effort),
            "thinking": self.settings.thinking is not None,
            "cache": bool(self.settings.cache),
        }
        return [*self.tuning.sampling, *(name for name in given if given[name])]

    def headers(self, key: str | None) -> dict[str, str]:
        """The headers of every request. By default, only the key as a bearer token."""
        return {"Authorization": f"Bearer {key}"} if key else {}

    @abstractmethod
    def items(self, message: Message) -> list[Json]:
        """The wire form of a message. It is repaired, and has only what this model may see."""

    @abstractmethod
    def body(self, request: Request, items: list[msgspec.Raw], max_tokens: int) -> Json:
        """The JSON of a request, around the conversation's `items`, which are encoded already."""

    @abstractmethod
    def reader(self, draft: Draft) -> Reader:
        """A new reader, which writes one reply into this draft."""

    def media_tokens(self, media: Media, ours: bool = False) -> int:
        """The most that an attachment given as bytes can count for. Slow for a PDF."""
        rules = self.rules if self.rules.family else rules_for(self.family)
        return most_tokens(media, rules.images, self.flat if ours else Flat())

    def objection(self, media: Media) -> str | None:
        """Why an attachment cannot be sent, where that is known beforehand."""
        if media.data is None:
            return None if self.takes_links else "is a link, and this provider takes only bytes"
        if self.is_claude and is_image(media):
            if len(media.data) * 4 // 3 > self.claude_image_mb << 20:
                return (
                    f"is over {self.claude_image_mb} MB in base64, the most that this model takes"
                )
            if max(pixels(media) or (0,)) > 8000:
                return "is over 8,000 pixels long, the most that this model takes"
        return None

    def search_objection(self, search: SearchSettings) -> str | None:
        """Why the provider cannot run this web search, with the way out. None if it can."""
        return (
            "has no web search of its own in this format: use anthropic:, openai-responses: or "
            "gemini:, or search with web_tools()"
        )

    def frames(self) -> Framing:
        """A new framing for one reply. By default, that of server-sent events."""
        return EventStream()

    def mark(self, items: list[Json], cache: CachePlan) -> bool:
        """Add what asks the provider to cache up to these newest items. False if nothing does."""
        return False

    def mark_shared(self, prompt: Json, cache: CachePlan) -> None:  # noqa: B027 - most have no way.
        """Add what asks the provider to cache the first item, up to its `shared` blocks."""

    def count_body(self, body: Json) -> Json:
        """The request for `count_path`, from the request that is to be counted."""
        return {key: body[key] for key in self.counted if key in body}

    def read_count(self, answer: Json) -> int:
        """The number of tokens in an answer from `count_path`."""
        return int(answer[self.count_field])

    @property
    def choices(self) -> int:
        """How many replies one request is billed for: 1, unless `extra=` sets `n`."""
        return int(self.settings.extra.get("n") or 1)

    def wire_id(self, call: ToolCall) -> str:
        """A call's id as this provider allows it. The same id always maps to the same one."""
        id = call.id
        return id if self.legal_id.fullmatch(id) else hashlib.sha256(id.encode()).hexdigest()[:24]


def cache_mark(cache: CachePlan) -> Json:
    """The field that has Claude cache a request up to the block that has it."""
    return {"cache_control": present(type="ephemeral", ttl="1h" if cache.for_an_hour else None)}


def in_base64(media: Media) -> str:
    """An attachment's bytes as base64 text. Empty for one that is only a link."""
    return base64.b64encode(media.data or b"").decode()


def to_text(value: Any) -> str:
    """Arguments as JSON text, whether they came as that or as an object."""
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(clean_json(value)).decode()


def tokens(usage: Json | None, name: str) -> int:
    """One count from a provider's usage, or 0 if it is missing or null."""
    return int((usage or {}).get(name) or 0)


def latest(usage: Json, update: Json | None) -> None:
    """Counts are running totals, and a null or a zero among them resets nothing."""
    for key, value in (update or {}).items():
        if isinstance(value, dict) and isinstance(usage.get(key), dict):
            latest(usage[key], value)
        elif value or (value is not None and key not in usage):
            usage[key] = value


def present(**fields: Any) -> Json:
    """The fields that are set. Zero and False are; None and an empty list are not."""
    return {key: value for key, value in fields.items() if value not in (None, [], (), "")}


objects = msgspec.json.Decoder(Json)


def decode(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    """Decode JSON, leniently if it is not strictly valid. Raises `ModelError` if that fails too."""
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError):
        pass
    try:  # msgspec refuses half an emoji, which comes when one is split between two events.
        plain = json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
        return cast(T, msgspec.convert(plain, decoder.type))
    except (ValueError, RecursionError) as error:
        raise malformed(data, error) from None


def decode_event(decoder: msgspec.json.Decoder[T], data: bytes, known: tuple[str, ...]) -> T | None:
    """None for an event to skip. `known` has the starts of the types that must be readable.

    A type that is new may use the name of a field for something else.
    """
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError):
        if data == b"[DONE]":  # Gateways add it.
            return None
    kind = decode(objects, data).get("type")
    is_new = isinstance(kind, str) and kind and not kind.startswith(known)
    return None if is_new else decode(decoder, data)


def malformed(data: bytes, error: Exception) -> ModelError:
    """The failure for a reply that cannot be read, which quotes its start."""
    start = one_line(data[:400].decode(errors="replace"), 100)
    return ModelError(f"the reply cannot be read ({one_line(str(error))}): {start}", "malformed")


def stop_for(reason: str, known: Mapping[str, str], detail: str = "") -> Stop | Failure:
    """`known` maps a provider's reasons to a `Stop`, "refused", "overflow" or "error"."""
    said = one_line(clean(f"{reason}: {detail}" if detail else reason))
    match known.get(reason.lower()):
        case "end" | "length" | "paused" as stop:
            return stop
        case "refused":
            return Refused(f"the model or its provider would not answer ({said}): reword the task")
        case "overflow":
            return Overflow(f"the reply ran into the end of the context window ({said})")
        case "error":
            return ModelError(f"the reply failed ({said})", "malformed")
    return ModelError(f"the reply stopped for an unknown reason ({said})", "bad_request")


def tool_choice(
    request: Request,
    *,
    none: object,
    any: object,
    named: Callable[[str], object],
    search: object = None,
) -> object:
    """Which of a format's ways of limiting the model's calls a request needs, if any.

    `search` is the one that requires the provider's own web search.
    """
    if not request.setup.tools:
        return None
    if request.must_call is None:
        return None if request.may_call else none
    if request.must_search:
        return search
    return any if request.must_call == ANY_TOOL else named(request.must_call)
