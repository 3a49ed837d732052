"""A conversation in one model's wire format, repaired, and encoded only where it is new."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import compress, count
from operator import attrgetter, ne
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..core.failures import ModelError
from ..core.messages import (
    ContentBlock,
    Json,
    Media,
    Message,
    SearchBlock,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from ..system.threads import in_thread
from .attachments import is_image, media_in, with_true_type
from .codecs.base import Codec
from .media import UNBOUNDED
from .request import CachePlan
from .search_history import sendable_searches

_EMPTY = "(empty)"
_NO_RESULT = "No result was recorded, so this call may or may not have run."
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]|^[^A-Za-z_]|^$")

_ALL = CachePlan()
_encode = msgspec.json.Encoder().encode


class _Exchange(NamedTuple):
    """A reply and what follows it, up to the next reply."""

    end: int
    tokens: int
    """The most that it can count for: one token a byte, its media aside."""
    media: Sequence[Media]
    has_links: bool
    """Whether it, or one before it, has an attachment that is only a URL."""


class Transcript:
    """A conversation as one codec has encoded it, kept so that a turn encodes only its own.

    Args:
        codec: The wire format.
        model: The name of the model that is asked.
        setup: The digest of the system prompt and tools that it is sent with.
    """

    def __init__(self, codec: Codec, model: str, setup: str) -> None:
        self.codec, self._model = codec, model
        self.setup = setup
        self._seen: list[Message] = []
        self._pieces: list[msgspec.Raw] = []
        self._exchanges: list[_Exchange] = []
        self._media: dict[Media, int] = {}
        self._ids: dict[str, tuple[int, int]] = {}
        """The message and the block where each call id was first used."""
        self._cache = _ALL
        self._open = 0
        """Where the last exchange starts."""
        self._is_provisional = True
        """Whether that one would be encoded otherwise, if it were not the last."""

    @property
    def has_links(self) -> bool:
        """Whether anything encoded so far has an attachment that is only a URL."""
        return bool(self._exchanges) and self._exchanges[-1].has_links

    def encode(self, messages: Sequence[Message], cache: CachePlan = _ALL) -> list[msgspec.Raw]:
        """The wire items. Each piece holds those of one exchange, with commas between them."""
        self._check_prompt(messages)
        self._cache = cache
        start, seen, messages = self._open, self._seen, list(messages)
        goes_on = len(messages) > len(seen) and messages[len(seen)].role == "assistant"
        # Equal by identity, so these take nanoseconds a message.
        if goes_on and not self._is_provisional and messages[: len(seen)] == seen:
            start = len(seen)
        elif messages[: start + 1] == seen[: start + 1]:
            del self._pieces[-1:], self._exchanges[-1:]
        else:
            start = self._keep_before(
                next(compress(count(), map(ne, messages, seen)), len(messages))
            )
        self._seen = messages
        for end in range(start + 1, len(messages) + 1):
            last = end == len(messages)
            if last or messages[end].role == "assistant":
                self._add(messages[start:end], start, end, last)
                self._open, start = start, end
        return self._pieces

    def _keep_before(self, changed: int) -> int:
        """Keep the exchanges that a change to this message leaves alone. Gives their end."""
        kept = bisect_left(self._exchanges, min(changed, len(self._seen)), key=attrgetter("end"))
        self._pieces, self._exchanges = self._pieces[:kept], self._exchanges[:kept]
        end = self._exchanges[-1].end if kept else 0
        self._ids = {id: place for id, place in self._ids.items() if place[0] < end}
        media = {each for exchange in self._exchanges for each in exchange.media}
        self._media = {each: size for each, size in self._media.items() if each in media}
        return end

    async def tokens_after(self, index: int) -> tuple[int, bool]:
        """The most that the messages from `index` on can count for, and whether they have a PDF."""
        total, has_pdf = 0, False
        for exchange in reversed(self._exchanges):
            if exchange.end <= index:
                break
            total += exchange.tokens
            for media in exchange.media:
                total += await self._measure(media)
                has_pdf |= not is_image(media)
        return total, has_pdf

    async def _measure(self, media: Media) -> int:
        if media.data is None:
            return UNBOUNDED
        if media not in self._media:
            rule = partial(self.codec.media_tokens, ours=True)
            self._media[media] = rule(media) if is_image(media) else await in_thread(rule, media)
        return self._media[media]

    def _check_prompt(self, messages: Sequence[Message]) -> None:
        """Elsewhere a note stands in for an attachment. Here the answer would rest on it."""
        for message in reversed(messages):
            if message.role == "assistant":
                return
            for block in message.blocks:
                if isinstance(block, Media) and (why := self.codec.objection(block)):
                    raise ModelError(f"{block.name or 'an attachment'} {why}", "media")
            if not message.synthetic:
                return

    def _add(self, messages: Sequence[Message], start: int, end: int, last: bool) -> None:
        codec = self.codec
        repaired = self._repair(messages, start, last)
        if start == 0 and codec.alternates and repaired[0].role == "assistant":
            repaired.insert(0, Message("user", (Text(_EMPTY),)))
        items = [item for message in repaired for item in codec.items(message)]
        marked = last and self._mark(items, is_first=start == 0)
        ends_in_reply = repaired[-1].role == "assistant"
        self._is_provisional = marked or ends_in_reply or bool(messages[0].searches)
        piece = _encode(items)[1:-1]
        media = media_in(repaired[-1])
        tokens, has_links = len(piece), self.has_links
        for each in media:
            tokens -= len(each.data or b"") * 4 // 3
            has_links |= each.data is None
        self._pieces.append(msgspec.Raw(piece))
        self._exchanges.append(_Exchange(end, tokens, media, has_links))

    def _mark(self, items: list[Json], *, is_first: bool) -> bool:
        codec, cache = self.codec, self._cache
        if not codec.settings.cache:
            return False
        is_shared = is_first and cache.shared > 0
        if is_shared:
            codec.mark_shared(items[0], cache)
        return (cache.conversation and codec.mark(items, cache)) or is_shared

    def _repair(self, messages: Sequence[Message], start: int, last: bool) -> list[Message]:
        """At most a reply and one user message, with one result for each call and no blank text."""
        repaired: list[Message] = []
        calls: list[tuple[ToolCall, ToolCall]] = []
        if messages[0].role == "assistant":
            repaired.append(self._reply(messages[0], start))
            calls = list(zip(messages[0].calls, repaired[0].calls, strict=True))
            messages = messages[1:]
            # A reply that paused in its searches is carried on by the next, with nothing between.
            goes_on = self.codec.pauses and bool(repaired[0].searches)
            is_open = goes_on if self._seen[start].searches else last
            if is_open and not calls and not messages:
                return repaired
        results: dict[str, list[ToolResult]] = {}
        rest: list[ContentBlock] = []
        for message in messages:
            for block in message.blocks if message.role == "user" else ():
                if isinstance(block, ToolResult):
                    results.setdefault(block.call_id, []).append(block)
                elif isinstance(block, Media):
                    rest.append(self._sendable(block))
                elif isinstance(block, Text) and block.text.strip():
                    rest.append(block)
        answers = [self._answer(sent, results.get(call.id)) for call, sent in calls]
        return [*repaired, Message("user", (*answers, *rest) or (Text(_EMPTY),))]

    def _answer(self, call: ToolCall, results: list[ToolResult] | None) -> ToolResult:
        if not results:
            return ToolResult(call.id, call.name, _NO_RESULT, "unknown")
        result = results.pop(0)
        text, media = result.text if result.text.strip() else _EMPTY, []
        for each in map(self._sendable, result.media):
            if isinstance(each, Media):
                media.append(each)
            else:
                text += f"\n{each.text}"
        return ToolResult(call.id, call.name, text, result.status, tuple(media))

    def _sendable(self, media: Media) -> Media | Text:
        if why := self.codec.objection(media):
            return Text(f"[An attachment was left out here, because it {why}.]")
        return with_true_type(media)

    def _reply(self, message: Message, start: int) -> Message:
        """What a provider signed goes back only to the same model, under the same setup."""
        own = message.model in (self._model, None)
        blocks: list[ContentBlock] = []
        searches: set[str] = set()
        if message.searches:
            searches = sendable_searches(self._seen, start, self._model, self.setup)
        for index, block in enumerate(message.blocks):
            if isinstance(block, ToolCall):
                first = self._ids.setdefault(block.id, (start, index)) == (start, index)
                id = block.id if first and block.id else f"{block.id}_{start}_{index}"
                # A name that the model made up would have every later request refused.
                name = _NOT_IN_A_NAME.sub("_", block.name[:64])
                call = ToolCall(id, name, block.input, None, block.replay if own else None)
                sent = self.codec.wire_id(call)
                blocks.append(call if sent == id else replace(call, id=sent))
            elif isinstance(block, Thinking):
                unsigned = block.replay is not None and "field" in block.replay
                if own and (unsigned or message.setup == self.setup):
                    blocks.append(block)
            elif isinstance(block, SearchBlock):
                if block.id in searches:
                    blocks.append(block)
            elif isinstance(block, Text) and block.text.strip():
                blocks.append(block if own else Text(block.text))
        if all(isinstance(block, Thinking) for block in blocks):
            blocks.append(Text(_EMPTY))
        return replace(message, blocks=tuple(blocks))
