"""A conversation, in no provider's format. The journal stores these values as they are."""

from __future__ import annotations

import mimetypes
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from .database_files import open_file
from .failures import CannotAttach, SetupError
from .money import Money
from .text import clean, one_line

Json = dict[str, Any]

MAX_FILE_BYTES = 32 * 1024 * 1024
"""The largest request that providers take."""

MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")

WEB_SEARCH = "WebSearch"
"""The name by which rules and `tool_choice` know a provider's own web search."""


class Value(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """The base of Norma's frozen data. Fields that have their default are left out of its JSON."""

    def to_json(self) -> str:
        """This value as one line of JSON."""
        return msgspec.json.encode(self, enc_hook=json_form).decode()

    def to_dict(self) -> Json:
        """This value as plain data, for a web framework or `json.dumps`."""
        made: Json = plain(self)
        return made


def plain(value: object) -> Any:
    """What its JSON form reads back as. Money is a number of dollars, or None when unknown."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=json_form))


def text_of(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return msgspec.json.encode(value, enc_hook=json_form).decode()


def json_form(other: Any) -> Any:
    """For what msgspec cannot encode. A pydantic field goes by its alias, as in its schema."""
    if isinstance(other, Money):
        return float(other)
    if hasattr(other, "model_dump"):
        return other.model_dump(mode="json", by_alias=True)
    raise TypeError(f"{type(other).__name__} has no JSON form")


class Citation(Value, frozen=True, tag="citation"):
    """A web page on which, by the provider's word, a part of a reply rests."""

    url: str
    title: str = ""
    text: str = ""
    """That part of the reply. With OpenAI, it is the link that the reply has to the page."""
    quote: str = ""
    """The page's own words, where the provider gives them."""


class Text(Value, frozen=True, tag="text"):
    """What the user or the model said: a block of a message, or a piece of one as it streams."""

    text: str
    replay: Json | None = None
    """What the provider wants back with this block, such as a signature. Opaque to the rest."""
    for_one_run: bool = False
    """Whether it is context for its own run, which later runs do not see."""
    citations: tuple[Citation, ...] = ()
    """Those of a whole block. In a stream, each is an event of its own."""


class Thinking(Value, frozen=True, tag="thinking"):
    """A model's reasoning. Its text may be empty, where the provider gives only `replay`."""

    text: str
    replay: Json | None = None


class Media(Value, frozen=True, tag="media"):
    """An image or a PDF, as bytes or as a URL that the provider fetches.

    Claude takes images of up to 8,000 pixels and 5 MB in base64, or 10 MB at Anthropic's own
    address. Bedrock, and Claude on Vertex, take no links. Ollama takes only images as bytes. One
    that cannot be sent fails the prompt that it is part of; in a tool's result or an earlier
    prompt, a note stands in for it.

    On `bedrock:`, Claude sees a PDF's scans and charts only with citations on, so Norma turns them
    on. The schema of a typed answer then goes in the prompt alone. A model named by a profile's ARN
    gets only the PDF's text.

    Under a cost cap, this is what an ask holds for it:

    - An image: the provider's rule for its pixels, or the dearest rule for an unknown family.
    - A PDF, where the provider counts tokens: that count plus 5%. It takes one more request, which
      is free. A count too low for the number of pages is not believed.
    - A PDF on Chat Completions, or when the counter fails: a picture of each page, by its size,
      plus a token for each byte of its text. For English prose that is two to three times what
      Claude or GPT should bill, and up to eight times for Gemini. On `gemini:` from version 3, it
      is 560 tokens a page.
    - A link, or a PDF that can be neither read nor counted: the whole window.

    The rules come from the providers' documentation, and have not been checked against a bill.
    OpenAI does not say how large it draws a page: Norma takes 200 dots an inch, and at least 2,200
    pixels on the long side. Text that a provider gets by OCR is seen only by its counter.
    """

    mime: str
    data: bytes | None = None
    url: str | None = None
    name: str | None = None

    def __repr__(self) -> str:
        source = self.url if self.data is None else f"{len(self.data):,} bytes"
        return f"Media({self.mime!r}, {source})"


class ToolCall(Value, frozen=True, tag="tool_call"):
    """A model's request to run the tool `name` with the arguments in `input`."""

    id: str
    name: str
    input: Json
    fault: str | None = None
    """Why the call cannot run, when its arguments came cut or malformed. `input` is then empty."""
    replay: Json | None = None


Status = Literal["ok", "error", "denied", "not_run", "unknown"]
"""How a call ended. "unknown" means that it started, and may or may not have had its effect."""


class ToolResult(Value, frozen=True, tag="tool_result"):
    """What came of the call with the id `call_id`, as the model is told it."""

    call_id: str
    name: str
    text: str
    status: Status
    media: tuple[Media, ...] = ()
    display: Any = None
    """JSON for the user's interface. No model is sent it."""

    @property
    def is_error(self) -> bool:
        """Whether the status is anything but "ok", as it is for a denied call too."""
        return self.status != "ok"


class SearchCall(Value, frozen=True, tag="search_call"):
    """A web search that the provider runs itself, as a part of its reply."""

    id: str
    query: str
    """What it looks for, or the address of a page that it opens."""
    replay: Json | None = None

    @property
    def text(self) -> str:
        """The search, in words."""
        return f"Searched the web for: {self.query}"

    @property
    def size(self) -> int:
        """About how many bytes it adds to a request."""
        return len(self.query)


class SearchResult(Value, frozen=True, tag="search_result"):
    """What came of the `SearchCall` with the same id."""

    id: str
    urls: tuple[str, ...] = ()
    """The pages that were found, where the provider names them."""
    error: str | None = None
    """The provider's word for why the search failed, such as "max_uses_exceeded"."""
    suggestions: str = ""
    """Google's HTML for related searches, which its terms have you show beside the answer."""
    replay: Json | None = None

    @property
    def text(self) -> str:
        """The outcome, in words."""
        if self.error is not None:
            return f"The search failed: {self.error}"
        return "\n".join(self.urls)

    @property
    def size(self) -> int:
        """About how many bytes it adds to a request."""
        return len(msgspec.json.encode(self.replay))


SearchBlock = SearchCall | SearchResult
ContentBlock = Text | Thinking | Media | ToolCall | ToolResult | SearchBlock


class Message(Value, frozen=True):
    """One side's turn. The results of all of a reply's calls travel in one user message."""

    role: Literal["system", "user", "assistant"]
    blocks: tuple[ContentBlock, ...]
    model: str | None = None
    """The model that wrote it. Signed thinking is replayed to that model alone."""
    setup: str | None = None
    """A digest of the system prompt and tools that it was written under."""
    synthetic: bool = False
    """Written by Norma or a hook, not by the user."""
    void: bool = False
    """Whether it is a reply that was rejected. The model still sees it, and a user should not."""
    cleared: int = 0
    """About how many tokens of its results were cleared to save money."""

    @property
    def text(self) -> str:
        """Its text blocks, joined: a reply's directly, and any other's with blank lines."""
        joint = "" if self.role == "assistant" else "\n\n"
        return joint.join([block.text for block in self.blocks if type(block) is Text])

    def lasting(self) -> Message:
        """Without whatever was for one run only. The same object if there is none."""
        kept = [each for each in self.blocks if not (type(each) is Text and each.for_one_run)]
        if len(kept) == len(self.blocks):
            return self
        return msgspec.structs.replace(self, blocks=tuple(kept))

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls among its blocks, in the order asked."""
        return [block for block in self.blocks if type(block) is ToolCall]

    @property
    def results(self) -> list[ToolResult]:
        """The tool results among its blocks, in order."""
        return [block for block in self.blocks if type(block) is ToolResult]

    @property
    def searches(self) -> list[SearchBlock]:
        """The calls and results of the provider's own web searches among its blocks, in order."""
        return [block for block in self.blocks if isinstance(block, SearchBlock)]

    @property
    def citations(self) -> list[Citation]:
        """Those of all its text, in order."""
        return [each for block in self.blocks if type(block) is Text for each in block.citations]


class Usage(Value, frozen=True):
    """Tokens. `input` includes the cache figures, and `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour or more, at a dearer rate."""
    reasoning: int = 0
    searches: int = 0
    """The web searches that the provider ran and bills. `input` then sums several passes."""

    @property
    def total(self) -> int:
        """The tokens of the input and the output together."""
        return self.input + self.output

    def __add__(self, other: Usage) -> Usage:
        astuple = msgspec.structs.astuple
        return Usage(*map(operator.add, astuple(self), astuple(other)))


Part = str | os.PathLike[str] | Media
Prompt = Part | Sequence[Part]


def since_the_prompt(messages: Sequence[Message]) -> Sequence[Message]:
    """The messages after the latest that the user wrote."""
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        if message.role == "user" and not (message.synthetic or message.results):
            return messages[index + 1 :]
    return messages


def by_page(citations: Iterable[Citation]) -> dict[str, list[Citation]]:
    """Citations by their URL, in the order in which the pages are first cited."""
    pages: dict[str, list[Citation]] = {}
    for citation in citations:
        pages.setdefault(citation.url, []).append(citation)
    return pages


def source_lines(citations: Iterable[Citation]) -> list[str]:
    """A numbered line for each page that is cited, with its title and its address."""
    return [
        one_line(f"[{number}] {one_line(cited[0].title, 100)} {url}", 2000)
        for number, (url, cited) in enumerate(by_page(citations).items(), 1)
    ]


def note(text: str) -> Message:
    """A message from Norma to the model."""
    return Message("user", (Text(clean(text)),), synthetic=True)


def user_message(prompt: Prompt) -> Message:
    """A prompt as a message. Raises `SetupError` if it is empty, too large or unusable."""
    parts = prompt if isinstance(prompt, list | tuple) else [prompt]
    blocks = tuple(map(_block, parts))
    if all(isinstance(block, Text) and (block.text or " ").isspace() for block in blocks):
        raise SetupError("the prompt is empty: say what the agent should do")
    return within_limit(Message("user", blocks))


def within_limit(message: Message) -> Message:
    """For what a user gives. Text is measured in characters, which is quick and near enough."""
    size = 0
    for block in message.blocks:
        for part in (block, *block.media) if isinstance(block, ToolResult) else (block,):
            size += len(part.data or b"") if isinstance(part, Media) else 0
            size += len(part.text) if isinstance(part, Text | Thinking | ToolResult) else 0
    if size > MAX_FILE_BYTES:
        raise SetupError(
            f"a message of {size >> 20:,} MB is over the {MAX_FILE_BYTES >> 20} MB that providers "
            "take: give it in parts, or as a file that a tool reads"
        )
    return message


def _block(part: object) -> Text | Media:
    match part:
        case str():
            return Text(clean(part))
        case Media():
            return part
        case os.PathLike():
            return _attachment(Path(part))
    raise SetupError(
        f"a prompt is made of text, paths and Media, not {type(part).__name__}; "
        "pass earlier messages as history="
    )


def _attachment(path: Path) -> Text | Media:
    try:
        with open_file(path) as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CannotAttach(path, str(error.strerror)) from None
    if len(data) > MAX_FILE_BYTES:
        raise CannotAttach(path, f"it is over {MAX_FILE_BYTES >> 20} MB")
    name = clean(path.name)
    mime = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(name)[0]
    if mime in MEDIA_TYPES:
        return Media(mime, data, name=name)
    try:
        return Text(f"{name}:\n{data.decode('utf-8-sig')}")
    except UnicodeDecodeError:
        raise CannotAttach(
            path, "it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image"
        ) from None
