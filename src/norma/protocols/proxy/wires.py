"""A program's request in each of the four formats: what bears on its cost, and its output limit."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import msgspec

from ...core.messages import Json
from ...models import extras
from ...models.codecs.base import Codec
from ...models.request import Request, Setup
from .contents import SEARCH_TOOLS, Contents, camel, fields, gemini_fields
from .refusals import misshapen, unbounded

BLANK = Request(Setup.of(""), ())
_MOST_CHOICES = 128
_USUAL_SEARCHES = 5
"""For a request that sets no limit on them."""
_LEAST_FOR_COMPACTION = 20_000
"""OpenAI refuses a compaction with a lower output limit."""
_WORD = re.compile(r"[A-Z]?[a-z]+")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OF_COST = _words(
    """tier speed fast priority turbo premium pro ultra performance price region geo cache ttl
    n num count best samples candidates beams max limit length predict prediction
    tool tools search web grounding plugins mcp container agent agents advisor guardrail
    model models fallback fallbacks route provider audio video speech voice modalities
    background compaction context previous conversation thread memory file files url"""
)
"""An unknown field with one of these in its name may change the rate, the amount or the input."""


def _count(given: Json, name: str) -> int | None:
    if (value := given.get(name)) is not None and (type(value) is not int or value < 1):
        raise misshapen(f"{name} is not a whole number above zero")
    return value


def _thinking(budget: Any) -> int:
    return budget if type(budget) is int and budget > 0 else 0


class Wire(ABC):
    """A program's request, read for all that bears on its cost.

    Making one refuses a request whose cost has no bound. An unknown field passes, and counts as
    input, unless its name speaks of cost.

    Args:
        body: The request.
        model: Its model, if the address names that.
        vouched: The fields, tools and types of input that the user says add no cost.
    """

    preset: ClassVar[str]
    turns_field: ClassVar[str] = "messages"
    read_turns: ClassVar[Callable[[Contents, Any], None]] = Contents.blocks
    known: ClassVar[frozenset[str]]
    """The fields that add no cost, or whose cost `_read` accounts for."""
    usual: ClassVar[dict[str, Any]] = {}
    """The fields that add none while they have this value."""
    takes_limit: ClassVar[bool] = True

    def __init__(self, body: Json, model: str | None, vouched: Collection[str]) -> None:
        self.body = body
        self.model = model_named(model or body.get("model"))
        self.contents = Contents()
        self.unknown: list[str] = []
        """The fields that pass although nothing is known of them."""
        self.limit: int | None = None
        self.choices, self.thinking = 1, 0
        self.tier: Any = body.get("service_tier")
        self._read(fields(body, "its body"))
        if self.choices > _MOST_CHOICES:
            raise misshapen(f"it asks for more than {_MOST_CHOICES} choices")
        type(self).read_turns(self.contents, turns := body.get(self.turns_field))
        for name, what in self.contents.doubts.items():
            if name not in vouched:
                raise unbounded(what, vouch=name)
        self.unknown = [name for name in self.unknown if name not in vouched]
        self.turns = msgspec.json.encode(turns) if isinstance(turns, list) else None
        """They are most of a request, so they are encoded once."""
        if self.turns is not None:
            self.body = body | {self.turns_field: msgspec.Raw(self.turns)}

    @abstractmethod
    def _read(self, body: Json) -> None: ...

    @abstractmethod
    def limited(self, limit: int, codec: Codec) -> Json:
        """The request to forward."""

    @property
    def least_limit(self) -> int:
        """The lowest output limit that the provider takes for this request."""
        return _LEAST_FOR_COMPACTION if self.contents.compacts else 0

    @property
    def searches(self) -> int:
        """The most web searches that it asks for."""
        return _USUAL_SEARCHES if self.contents.searches else 0

    @property
    def can_go_without_search(self) -> bool:
        """Whether it only offers the search, among tools for other work."""
        tools = self.body.get("tools")
        return (
            isinstance(tools, list)
            and len(tools) > len(self.contents.searches) == sum(map(_is_search, tools))
            and not isinstance(self.body.get("tool_choice"), dict)
        )

    def searching(self, body: Json, uses: int) -> Json:
        """The request with room for so many searches, or without the tool for none."""
        if uses:
            return body
        return body | {"tools": [tool for tool in body["tools"] if not _is_search(tool)]}

    def kept(self, reply: bytes) -> "StoredResponse | None":
        """What the provider keeps of a reply, read from its last event or its whole body."""
        return None

    def hides_usage(self) -> bool:
        """Whether the reply's usage comes in an event that the program does not expect."""
        return False

    def _check(self, given: Json, known: Collection[str]) -> None:
        for name, value in given.items():
            if name in self.usual:
                if value != self.usual[name]:
                    self.contents.doubts[name] = f"{name}={msgspec.json.encode(value).decode()}"
            elif name not in known:
                extras.check({name: value})  # Another name for the output limit would undo ours.
                if _speaks_of_cost(name) or _hides_cost(value):
                    self.contents.doubts[name] = f"the field {name}"
                else:
                    self.unknown.append(name)


def _speaks_of_cost(name: str) -> bool:
    return not _OF_COST.isdisjoint(word.lower() for word in _WORD.findall(name))


def _hides_cost(value: Any) -> bool:
    """Gateways take a provider's own fields inside one of theirs, such as `extra_body`."""
    return isinstance(value, dict) and any(map(_speaks_of_cost, value))


def _is_search(tool: Any) -> bool:
    return isinstance(tool, dict) and bool(SEARCH_TOOLS.fullmatch(str(tool.get("type"))))


def model_named(name: Any) -> str:
    """A request's model. Raises `SetupError` if that is no name."""
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) < 256):
        raise misshapen("it names no model")
    return name


class _Item(msgspec.Struct):
    id: str | None = None


class StoredResponse(msgspec.Struct):
    """A response that OpenAI keeps, so that later requests can draw on it or on its items."""

    id: str = ""
    output: list[_Item] = []
    response: "StoredResponse | None" = None
    """Where it is inside an event."""


_OPENAI = """model stream stream_options service_tier store metadata user safety_identifier
temperature top_p top_logprobs tools tool_choice parallel_tool_calls reasoning
prompt_cache_key prompt_cache_retention prompt_cache_options moderation access_programs"""


class ChatWire(Wire):
    """A request in the format of OpenAI's Chat Completions."""

    preset = "openai-chat"
    known = _words(
        f"""{_OPENAI} messages max_tokens max_completion_tokens n stop seed logprobs logit_bias
        frequency_penalty presence_penalty functions function_call response_format verbosity
        reasoning_effort cache_control usage thinking top_k min_p repetition_penalty repeat_penalty
        chat_template_kwargs promptCacheKey"""
    )
    usual: ClassVar = {"modalities": ["text"]}
    _LIMITS = ("max_tokens", "max_completion_tokens")

    def _read(self, body: Json) -> None:
        self._check(body, self.known)
        self.limit = min(filter(None, (_count(body, n) for n in self._LIMITS)), default=None)
        self.choices = _count(body, "n") or 1
        self.thinking = _thinking(fields(body.get("thinking"), "thinking").get("budget_tokens"))
        self._options = fields(body.get("stream_options"), "stream_options")
        self.contents.mark(body.get("prompt_cache_options"))
        self.contents.mark(body.get("cache_control"))
        self.contents.tools(body.get("tools"))
        if self.contents.searches:  # A gateway's, on whose number this format has no limit.
            self.contents.searches.clear()
            self.contents.doubts["web_search"] = "the provider's tool web_search"

    def hides_usage(self) -> bool:
        """True for a stream that did not ask for usage, which the proxy asks for itself."""
        return bool(self.body.get("stream")) and not self._options.get("include_usage")

    def limited(self, limit: int, codec: Codec) -> Json:
        """The limit goes under a name that this server heeds, which the codec knows."""
        ours = codec.body(BLANK, [], limit)
        body = {name: value for name, value in self.body.items() if name not in self._LIMITS}
        older = self.body.get("max_tokens") or "max_tokens" in ours
        body[self._LIMITS[0 if older else 1]] = limit
        if self.hides_usage() and "stream_options" in ours:
            body["stream_options"] = self._options | ours["stream_options"]
        return body


class ResponsesWire(Wire):
    """A request in the format of OpenAI's Responses."""

    preset, turns_field = "openai-responses", "input"
    known = _words(
        f"""{_OPENAI} input instructions max_output_tokens max_tool_calls include text truncation
        previous_response_id conversation client_metadata image storage_routing"""
    )
    # A stored prompt may bring tools with fees, and a background reply comes without its usage.
    usual: ClassVar = {"background": False, "prompt": None}

    def _read(self, body: Json) -> None:
        self._check(body, self.known)
        self.limit = _count(body, "max_output_tokens")
        if fields(body.get("reasoning"), "reasoning").get("mode") == "pro":
            self.contents.doubts["pro"] = 'the reasoning mode "pro"'
        self._calls = _count(body, "max_tool_calls")
        if previous := body.get("previous_response_id"):
            self.contents.draw_on(previous)
        if conversation := body.get("conversation"):
            is_object = isinstance(conversation, dict)
            self.contents.draw_on(conversation.get("id") if is_object else conversation)
        self.contents.points_elsewhere = "prompt" in body
        self.contents.mark(body.get("prompt_cache_options"))
        self.contents.tools(body.get("tools"))
        self.contents.blocks(body.get("instructions"))
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and choice.get("type") != "allowed_tools":
            self.contents.tools(choice)

    def limited(self, limit: int, codec: Codec) -> Json:
        """The request with the limit as its `max_output_tokens`."""
        return self.body | {"max_output_tokens": limit}

    @property
    def searches(self) -> int:
        """Its `max_tool_calls`, if it has one."""
        return (self._calls or _USUAL_SEARCHES) if self.contents.searches else 0

    def searching(self, body: Json, uses: int) -> Json:
        """The limit is `max_tool_calls`, which counts only the provider's own tools."""
        return body | {"max_tool_calls": uses} if uses else super().searching(body, uses)

    def kept(self, reply: bytes) -> StoredResponse | None:
        """The response and its items, unless the request said not to store them."""
        if self.body.get("store") is False:
            return None
        try:
            found = msgspec.json.decode(reply, type=StoredResponse)
        except (ValueError, RecursionError):
            return None
        return found.response or found


class CompactionWire(ResponsesWire):
    """A request to OpenAI's `/responses/compact`, which may write all that the model can."""

    takes_limit = False

    def limited(self, limit: int, codec: Codec) -> Json:
        """The request as it is."""
        return self.body


class MessagesWire(Wire):
    """A request in the format of Anthropic's Messages."""

    preset = "anthropic"
    known = _words(
        """model messages system max_tokens stream metadata stop_sequences temperature top_p top_k
        tools tool_choice thinking output_config output_format service_tier cache_control
        context_management diagnostics inference_geo safeguards thread resumption
        server_timeout_minutes fallback_credit_token"""
    )
    usual: ClassVar = {"speed": "standard", "mcp_servers": []}

    def _read(self, body: Json) -> None:
        self._check(body, self.known)
        if body.get("inference_geo") not in (None, "global", "us"):
            self.contents.doubts["inference_geo"] = "that inference_geo"
        if previous := fields(body.get("thread"), "thread").get("previous_message_id"):
            self.contents.draw_on(previous)
        self.limit = _count(body, "max_tokens")
        self.thinking = _thinking(fields(body.get("thinking"), "thinking").get("budget_tokens"))
        edits = fields(body.get("context_management"), "context_management").get("edits", [])
        for edit in edits if isinstance(edits, list) else [edits]:
            if not (kind := str(fields(edit, "an edit").get("type"))).startswith("clear_"):
                self.contents.doubts[kind] = f"the context edit {kind}"
        self.contents.mark(body.get("cache_control"))
        self.contents.tools(body.get("tools"))
        self.contents.blocks(body.get("system"))

    def limited(self, limit: int, codec: Codec) -> Json:
        """The request with the limit as its `max_tokens`."""
        return self.body | {"max_tokens": limit}

    @property
    def searches(self) -> int:
        """The `max_uses` of its search tools, together."""
        return sum(_count(tool, "max_uses") or _USUAL_SEARCHES for tool in self.contents.searches)

    def searching(self, body: Json, uses: int) -> Json:
        """The limit is the tool's `max_uses`."""
        if not uses:
            return super().searching(body, uses)
        tools = body.get("tools")
        if not (isinstance(tools, list) and list(map(_is_search, tools)).count(True) == 1):
            raise misshapen("it does not have its one search among its tools")
        if len(self.contents.searches) > 1:
            raise misshapen("it has several tools that search")
        limited = [tool | {"max_uses": uses} if _is_search(tool) else tool for tool in tools]
        return body | {"tools": limited}


class GeminiWire(Wire):
    """A request in the format of Gemini's generateContent."""

    preset, turns_field, read_turns = "gemini", "contents", Contents.gemini_turns
    known = _words(
        """contents systemInstruction tools toolConfig safetySettings generationConfig serviceTier
        labels store"""
    )
    # Cached content may bring sound, or tools with fees.
    usual: ClassVar = {"responseModalities": ["TEXT"], "cachedContent": None}
    _CONFIG = _words(
        """maxOutputTokens candidateCount temperature topP topK seed stopSequences logprobs
        responseLogprobs presencePenalty frequencyPenalty responseMimeType responseSchema
        responseJsonSchema thinkingConfig mediaResolution enableEnhancedCivicAnswers"""
    )

    def _read(self, body: Json) -> None:
        body = gemini_fields(body, "its body")
        self._config = config = gemini_fields(body.get("generationConfig"), "generationConfig")
        self._check(body, self.known)
        self._check(config, self._CONFIG)
        self.limit = _count(config, "maxOutputTokens")
        self.choices = _count(config, "candidateCount") or 1
        thinking = gemini_fields(config.get("thinkingConfig"), "thinkingConfig")
        self.thinking = _thinking(thinking.get("thinkingBudget"))
        self.tier = body.get("serviceTier")
        self.contents.points_elsewhere = "cachedContent" in body
        self.contents.gemini_tools(body.get("tools"))
        self.contents.gemini_turns(body.get("systemInstruction"))

    def limited(self, limit: int, codec: Codec) -> Json:
        """The request with the limit as the `maxOutputTokens` of its `generationConfig`."""
        rest = {name: each for name, each in self.body.items() if camel(name) != "generationConfig"}
        return rest | {"generationConfig": self._config | {"maxOutputTokens": limit}}
