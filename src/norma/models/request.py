"""What is asked of a model and what comes back, in no provider's format."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from ..core.messages import ContentBlock, Json, Media, Message, ToolResult, Value
from .attachments import is_image, media_in

ANY_TOOL = "required"
"""The `tool_choice` that a call of any tool meets."""


class SearchSettings(Value, frozen=True):
    """How a provider may search the web itself. `web_search` describes each."""

    max_uses: int
    allowed_domains: tuple[str, ...] = ()
    blocked_domains: tuple[str, ...] = ()
    location: dict[str, str] = msgspec.field(default_factory=dict)
    at_most: int | None = None
    """In micro-dollars."""


class Setup(NamedTuple):
    """The part of a request that stays the same from turn to turn."""

    system: str
    tools: tuple[Json, ...]
    """Each has a `name`, a `description` and a `schema`. The provider's own has `by_provider`."""
    digest: str
    size: int = 0
    """About how many bytes it comes to."""

    @classmethod
    def of(cls, system: str, tools: Sequence[Json] = ()) -> "Setup":
        """A setup with its digest, which changes whenever the system prompt or a tool does."""
        encoded = msgspec.json.encode([system, tools])
        return cls(system, tuple(tools), hashlib.sha256(encoded).hexdigest()[:16], len(encoded))

    @property
    def functions(self) -> list[Json]:
        """The tools that are ours to run."""
        return [tool for tool in self.tools if "by_provider" not in tool]

    @property
    def search(self) -> SearchSettings | None:
        """The settings of the provider's own web search, if that is among the tools."""
        for tool in self.tools:
            if "by_provider" in tool:
                return msgspec.convert(tool["by_provider"], SearchSettings)
        return None


class CachePlan(NamedTuple):
    """What a request asks the provider to keep in its prompt cache. A write costs extra."""

    setup: bool = True
    """The tools and the system prompt."""
    shared: int = 0
    """So many blocks at the start of the prompt, which other asks have too."""
    conversation: bool = True
    """All of it, for the ask that follows."""
    for_an_hour: bool = False
    key: str = ""
    """Brings requests that start alike to one server. Empty for one too short to be cached."""


@dataclass(slots=True)
class Request:
    """One request to a model: the setup, the conversation, and what the reply may be."""

    setup: Setup
    messages: Sequence[Message]
    output: Json | None = None
    """A schema for the provider to hold the answer to."""
    may_call: bool = True
    """False keeps the tools declared, and so the cache warm, but forbids their use."""
    must_call: str | None = None
    """The tool that the reply has to call, or `ANY_TOOL`."""
    counted: tuple[int, int] = (0, 0)
    """A number of messages from the start, and the tokens that the model reported for them."""
    capped: bool = False
    """Whether a cost limit rests on it, so that the provider must not choose a dearer rate."""
    cache: CachePlan = field(default=CachePlan(), repr=False, compare=False)
    route: Any = field(default=None, repr=False, compare=False)
    """The `Route` that it is encoded for, which another ask's lesson must not change under it."""

    @property
    def system(self) -> str:
        """The system prompt of its setup."""
        return self.setup.system

    @property
    def tools(self) -> list[str]:
        """The names of the tools that are declared."""
        return [tool["name"] for tool in self.setup.tools]

    @property
    def must_search(self) -> bool:
        """Whether the tool that the reply has to call is the provider's own web search."""
        return any(t["name"] == self.must_call for t in self.setup.tools if "by_provider" in t)

    @property
    def pdfs(self) -> list[Media]:
        """The attachments that are not images, from the whole conversation."""
        return [
            each for message in self.messages for each in media_in(message) if not is_image(each)
        ]

    @property
    def results(self) -> list[ToolResult]:
        """The results of the latest reply's calls."""
        for message in reversed(self.messages):
            if message.role == "assistant" or message.results:
                return message.results
        return []


Stop = Literal["end", "length", "paused"]


class Reply(NamedTuple):
    """A model's finished reply, and why it stops where it does."""

    blocks: tuple[ContentBlock, ...]
    stop: Stop
