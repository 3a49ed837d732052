"""A conversation in one model's wire format, repaired, and encoded only where it is new."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..core.messages import Block, Media, Message, Text, Thinking, ToolCall, ToolResult
from .codecs.base import Codec
from .media import UNBOUNDED

_EMPTY = "(empty)"
_NO_RESULT = "No result was recorded, so this call may or may not have run."

_encode = msgspec.json.Encoder().encode


class _Exchange(NamedTuple):
    """A reply and what follows it, up to the next reply."""

    end: int
    tokens: int
    """The most that it can count for: one token a byte, and media by the provider's rule."""


class Transcript:
    def __init__(self, codec: Codec, model: str, setup: str) -> None:
        self._codec, self._model = codec, model
        self.setup = setup
        self._seen: list[Message] = []
        self._pieces: list[msgspec.Raw] = []
        self._exchanges: list[_Exchange] = []
        self._media: dict[Media, int] = {}
        self.has_links = False
        self._open = 0
        """Where the last exchange starts. It is encoded again each time: it may have grown."""

    def encode(self, messages: Sequence[Message]) -> list[msgspec.Raw]:
        """The wire items. Each piece holds those of one exchange, with commas between them."""
        start = self._open
        # Equal by identity, so this takes nanoseconds a message.
        if list(messages[: start + 1]) == self._seen[: start + 1]:
            del self._pieces[-1:], self._exchanges[-1:]
        else:
            start, self._pieces, self._exchanges, self._media = 0, [], [], {}
            self.has_links = False
        self._seen = list(messages)
        for end in range(start + 1, len(messages) + 1):
            last = end == len(messages)
            if last or messages[end].role == "assistant":
                self._add(messages[start:end], start, end, last)
                self._open, start = start, end
        return self._pieces

    def tokens_after(self, index: int) -> int:
        """The most that the messages from `index` on can count for."""
        total = 0
        for exchange in reversed(self._exchanges):
            if exchange.end <= index:
                break
            total += exchange.tokens
        return total

    def _add(self, messages: Sequence[Message], start: int, end: int, last: bool) -> None:
        codec = self._codec
        repaired = self._repair(messages, last)
        if start == 0 and codec.alternates and repaired[0].role == "assistant":
            repaired.insert(0, Message("user", (Text(_EMPTY),)))
        items = [item for message in repaired for item in codec.items(message)]
        if last and codec.settings.cache:
            items = codec.mark(items)
        piece = _encode(items)[1:-1]
        tokens = len(piece)
        for block in repaired[-1].blocks:
            if isinstance(block, Media):
                tokens += self._beyond_its_bytes(block)
            elif isinstance(block, ToolResult) and block.media:
                tokens += sum(map(self._beyond_its_bytes, block.media))
        self._pieces.append(msgspec.Raw(piece))
        self._exchanges.append(_Exchange(end, tokens))

    def _beyond_its_bytes(self, media: Media) -> int:
        if media.data is None:
            self.has_links = True
            return UNBOUNDED
        if media not in self._media:
            self._media[media] = self._codec.media_tokens(media) - len(media.data) * 4 // 3
        return self._media[media]

    def _repair(self, messages: Sequence[Message], last: bool) -> list[Message]:
        """At most a reply and one user message, with one result for each call and no blank text."""
        repaired: list[Message] = []
        calls: list[ToolCall] = []
        if messages[0].role == "assistant":
            calls = messages[0].calls
            repaired.append(self._reply(messages[0]))
            messages = messages[1:]
            if last and not calls and not messages:
                return repaired
        results: dict[str, list[ToolResult]] = {}
        rest: list[Block] = []
        for message in messages:
            for block in message.blocks if message.role == "user" else ():
                if isinstance(block, ToolResult):
                    results.setdefault(block.call_id, []).append(block)
                elif isinstance(block, Media) or (isinstance(block, Text) and block.text.strip()):
                    rest.append(block)
        answers = [self._answer(call, results.get(call.id)) for call in calls]
        return [*repaired, Message("user", (*answers, *rest) or (Text(_EMPTY),))]

    def _answer(self, call: ToolCall, results: list[ToolResult] | None) -> ToolResult:
        id = self._codec.wire_id(call.id)
        if not results:
            return ToolResult(id, call.name, _NO_RESULT, "unknown")
        result = results.pop(0)
        text = result.text if result.text.strip() else _EMPTY
        return ToolResult(id, call.name, text, result.status, result.media)

    def _reply(self, message: Message) -> Message:
        """What a provider signed goes back only to the same model, under the same setup."""
        own = message.model in (self._model, None)
        blocks: list[Block] = []
        for block in message.blocks:
            if isinstance(block, ToolCall):
                id, replay = self._codec.wire_id(block.id), block.replay if own else None
                blocks.append(ToolCall(id, block.name, block.input, None, replay))
            elif isinstance(block, Thinking):
                unsigned = block.replay is not None and "field" in block.replay
                if own and (unsigned or message.setup == self.setup):
                    blocks.append(block)
            elif isinstance(block, Text) and block.text.strip():
                blocks.append(block if own else Text(block.text))
        if all(isinstance(block, Thinking) for block in blocks):
            blocks.append(Text(_EMPTY))
        return replace(message, blocks=tuple(blocks))
