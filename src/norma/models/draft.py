"""A reply while it streams. Codecs write into it; it emits events and applies the guards."""

import json
from collections.abc import Callable, Container, Mapping
from typing import TypeVar

import msgspec

from ..core.arguments import make_call
from ..core.events import Emit
from ..core.failures import Failure, ModelError
from ..core.messages import (
    Citation,
    ContentBlock,
    Json,
    SearchBlock,
    SearchCall,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from ..core.text import clean, clean_json
from . import leaks, repetition
from .request import Reply, Request, Stop
from .settings import Guards

T = TypeVar("T", bound=msgspec.Struct)

MAX_CHARACTERS = 16 * 1024 * 1024
MAX_BLOCKS = 2000
_CHECK_EVERY = 2048

CUT_CALL = "The reply hit its output limit, so this call did not run. Make it again, with less."
_EMPTY = "the reply has no text and no call"
_OPEN_THOUGHT = (
    "the reply opens with <think> and never closes it, so all of it is thinking "
    "(Guards(leaked_calls=False) takes it as text)"
)


class DraftPart:
    """One block of the reply, in pieces."""

    __slots__ = (
        "call",
        "checked",
        "citations",
        "id",
        "key",
        "kind",
        "name",
        "pieces",
        "replay",
        "search",
        "seen",
        "tail",
    )

    def __init__(self, kind: str, id: str = "", name: str = "") -> None:
        self.kind, self.id, self.name = kind, id, name
        self.key: object = None
        """What tells a call from the others, if it has no id."""
        self.pieces: list[str] = []
        self.replay: Json | None = None
        self.call: ToolCall | None = None
        """The call, once it has been announced."""
        self.seen = 0
        """How many of the pieces `call` was made from."""
        self.checked, self.tail = 0, ""
        self.citations: dict[Citation, None] = {}
        self.search: SearchBlock | None = None
        """The provider's own search, or its result, once that is whole."""

    @property
    def text(self) -> str:
        """Its pieces so far, joined and cleaned."""
        return clean("".join(self.pieces))


class Draft:
    """One reply as far as it has come: its blocks, its usage and how it stops."""

    def __init__(
        self,
        request: Request,
        guards: Guards,
        emit: Emit,
        taken: Container[str] = (),
        number: int = 0,
        on_call: Callable[[ToolCall], object] | None = None,
    ) -> None:
        """`taken` holds the session's call ids, and `number` counts its asks."""
        self.number = number
        self.sent = False
        """Whether the provider may be working on the request, and so may bill it."""
        self.on_begin: Callable[[], object] | None = None
        """Called as the reply begins, from when on the provider has the prompt in its cache."""
        self.on_response: Callable[[int, Mapping[str, str]], None] | None = None
        """Told of the HTTP status and headers, as soon as they come."""
        self.size = 0
        """Grows with all real output, so that a stall can be told from it."""
        self.limit: int | None = None
        """The output limit that the provider was sent."""
        self.expects_call = False
        """Whether the provider said that the reply ends in a call."""
        self._stop: Stop | Failure | None = None
        self._size_at_stop = self._uncounted = 0
        self.usage: Usage | None = None
        """Set only once it is final."""
        self.charged: float | None = None
        """Dollars, where the provider states its own charge."""
        self.prompt_usage: Usage | None = None
        """What the prompt counted for, where that is reported as the reply begins."""
        self.tier: str | None = None
        self.region: str | None = None
        """Where the provider says that the reply was written."""
        self.parts: list[DraftPart] = []
        self.searches: list[SearchBlock] = []
        """The calls and results of the provider's own searches that have come whole."""
        self._tags: leaks.ThinkTags | None = None
        self._request, self._guards, self._emit = request, guards, emit
        self._taken, self._ids, self._on_call = taken, set[str](), on_call
        self._calls: dict[object, list[Json]] = {}
        self._text: DraftPart | None = None
        self._thinking: DraftPart | None = None
        self._check_at = min(_CHECK_EVERY, guards.reasoning or _CHECK_EVERY)
        self._may_leak = guards.leaked_calls and request.may_call and bool(request.setup.tools)
        self._held: list[str] = []
        """Text that is not shown yet, because it may be a call or half a character."""

    @property
    def stop(self) -> Stop | Failure | None:
        """How the provider said that the reply ends. A failure if that is not an answer.

        Some servers say "stop" more than once, so output that comes after it takes it back.
        """
        return None if self._stop == "end" and self.size > self._size_at_stop else self._stop

    @stop.setter
    def stop(self, stop: Stop | Failure) -> None:
        if self._stop in (None, "end"):
            self._stop, self._size_at_stop = stop, self.size

    def may_be_silent(self, in_calls: bool) -> bool:
        """Whether the model may be at work unseen, as in a block of hidden thinking.

        `in_calls` is for a provider that holds each argument of a call back until it is whole.
        """
        if not self.parts:
            return True
        last = self.parts[-1]
        if last.name:
            return in_calls and last.call is None
        return last.kind in ("thinking", "search") or not last.pieces

    @property
    def is_in_thought(self) -> bool:
        """Whether the latest block is one of thinking."""
        return bool(self.parts) and self.parts[-1].kind == "thinking"

    @property
    def tools(self) -> list[str]:
        """The names that were offered."""
        return self._request.tools

    @property
    def is_at_limit(self) -> bool:
        """Whether the reported output has reached the limit that was sent."""
        return bool(self.usage and self.limit and self.usage.output >= self.limit)

    def report(self, usage: Usage) -> None:
        """Take the final usage, unless it cannot be true. Zeros stand for "not counted"."""
        counts = usage.output, usage.cache_read, usage.cache_write, usage.cache_write_1h
        silent = not any(part.pieces for part in self.parts)
        if usage.input > 0 and min(*counts, usage.searches) >= 0 and (usage.output or silent):
            self.usage = usage if usage.total < 1 << 40 else None

    def text(self, piece: str) -> None:
        """Add a piece of text, and show it unless it may be a call or half a character."""
        if (part := self._text) is None:
            part = self.open("text")
        part.pieces.append(piece)
        self.size += len(piece)
        if self.size > self._check_at:
            self._check(part)
        if self._held or "<" in piece or not piece.isascii():
            self._show_carefully(piece)
        else:
            self._emit(Text(piece))

    def thinking(self, piece: str) -> DraftPart:
        """Add and show a piece of thinking. Gives its block, for a signature to be put on."""
        part = self._thinking or self.open("thinking")
        if piece:
            self.add(part, piece)
            self._emit(Thinking(clean(piece)))
        return part

    def open(self, kind: str, id: str = "", name: str = "") -> DraftPart:
        """Start a block: "text", "thinking", "call", or the provider's "search" or its "result"."""
        if len(self.parts) >= MAX_BLOCKS:
            raise ModelError(f"the reply has over {MAX_BLOCKS:,} blocks", "too_large")
        part = DraftPart(kind, clean(id), clean(name))
        self.parts.append(part)
        self.size += 1
        self.resume(part)
        return part

    def think_tags(self) -> leaks.ThinkTags:
        """A way to write text that may open with a `<think>` block."""
        self._tags = leaks.ThinkTags(self.text, self.thinking, self._guards.leaked_calls)
        return self._tags

    def resume(self, part: DraftPart | None) -> None:
        """Make a block the one that further text or thinking of its kind goes into."""
        self._text = part if part and part.kind == "text" else None
        self._thinking = part if part and part.kind == "thinking" else None

    def end_block(self) -> None:
        """Make the next text or thinking start a new block."""
        self.resume(None)

    def add(self, part: DraftPart, piece: str) -> None:
        """Add to a block without showing it, as with a call's arguments."""
        part.pieces.append(piece)
        self.size += len(piece)
        if self.size > self._check_at:
            self._check(part)

    def count(self, characters: int) -> None:
        """Count output that a codec keeps for itself, such as a signature."""
        self.size += characters
        self._uncounted += characters
        if self.size > MAX_CHARACTERS:
            raise ModelError(f"the reply is over {MAX_CHARACTERS >> 20} MB", "too_large")

    def close(self, part: DraftPart) -> bool:
        """A call's arguments may be whole. If they parse, it is announced and this is True."""
        if part.call is not None and part.seen == len(part.pieces):
            return True
        if not (part.name and (arguments := part.text).strip()):
            return False
        call = make_call(self._free_id(part.id), clean(part.name), arguments)
        if call.fault is None and self._announce(part, call) and self._on_call is not None:
            self._on_call(call)
        return call.fault is None

    @property
    def searches_begun(self) -> int:
        """How many searches of its own the provider has begun."""
        return sum(part.kind == "search" for part in self.parts)

    def begin_search(self) -> DraftPart:
        """Start the block of a search. The text before it is ended as a paragraph.

        That break is a blank block of its own, which is never sent back to the model.
        """
        texts = [part for part in self.parts if part.kind == "text" and part.pieces]
        if texts and not texts[-1].pieces[-1].endswith("\n"):
            self.open("text")
            self.text("\n\n")
        return self.open("search")

    def add_search(self, block: SearchBlock, part: DraftPart | None = None) -> None:
        """Keep and show a whole search or its result, in a new block unless one is open for it."""
        block = _checked(block)
        part = part or self.open("search" if isinstance(block, SearchCall) else "result")
        part.search = block
        self.searches.append(block)
        self.count(block.size)
        self._emit(msgspec.structs.replace(block, replay=None))

    def cite(self, part: DraftPart, citation: Citation) -> None:
        """Keep and show a citation for a block of text, unless it has that one."""
        citation = _checked(citation)
        if citation not in part.citations:
            part.citations[citation] = None
            self.count(len(citation.url) + len(citation.text) + len(citation.quote))
            self._emit(citation)

    @property
    def said(self) -> str:
        """The text so far."""
        return "".join([part.text for part in self.parts if part.kind == "text"])

    def finish(self) -> Reply:
        """Raises unless the provider finished, and said something."""
        if (stop := self.stop) is None:
            raise ModelError("the reply broke off before its end", "cut")
        if isinstance(stop, Failure):
            raise stop
        tags, self._tags = self._tags, None
        in_thought = tags is not None and tags.close()
        self._release_held(stop)
        if stop == "end" and self.is_at_limit and self.parts and self.parts[-1].kind == "call":
            stop = "end" if self.close(self.parts[-1]) else "length"  # vLLM hides such a cut.
        blocks = tuple(filter(None, [self._block(part, stop) for part in self.parts]))
        if stop == "end" and not any(isinstance(block, ToolCall) for block in blocks):
            if not any(isinstance(block, Text) and block.text.strip() for block in blocks):
                raise ModelError(_OPEN_THOUGHT if in_thought else _EMPTY, "empty")
            if self.expects_call:
                raise ModelError("the reply ends in a call that did not come", "malformed")
        return Reply(blocks, stop)

    def _block(self, part: DraftPart, stop: Stop) -> ContentBlock | None:
        part.replay = part.replay and clean_json(part.replay)
        if part.kind in ("search", "result"):
            return part.search
        if part.citations:
            return Text(part.text, part.replay, citations=tuple(part.citations))
        if part.kind != "call":
            text, kind = part.text, Text if part.kind == "text" else Thinking
            return kind(text, part.replay) if text or part.replay else None
        if not part.name:
            if stop == "end" and (part.id or part.text.strip()):
                raise ModelError("the reply has a call that names no tool", "malformed")
            return None
        if part.call is None or part.seen < len(part.pieces):
            id, name, arguments = self._free_id(part.id), clean(part.name), part.text
            call = make_call(id, name, arguments)
            if stop == "length" and (call.fault or not arguments.strip()):
                call = ToolCall(id, name, {}, CUT_CALL)
            elif call.fault and (once := _said_once(part.pieces, arguments)):
                call = make_call(id, name, once)
            self._announce(part, call)
        if (made := part.call) is None:
            return None
        return ToolCall(made.id, made.name, made.input, made.fault, part.replay)

    def _announce(self, part: DraftPart, call: ToolCall) -> bool:
        """False if there is nothing new: the part has not changed, or repeats another call."""
        early, part.seen = part.call, len(part.pieces)
        if early is not None and (early.input, None) == (call.input, call.fault):
            return False
        if call.fault is None and (key := part.id or part.key) is not None:
            same = self._calls.setdefault((key, call.name), [])
            if call.input in same:
                part.call = None
                return False
            same.append(call.input)
        self._ids.add(call.id)
        part.call = call
        self._emit(call)
        return True

    def _free_id(self, given: str) -> str:
        """Deterministic, so that the history stays the same for a prefix cache."""
        id, number = clean(given), len(self._ids)
        while not id or id in self._ids or id in self._taken:
            number += 1
            id = f"call_{self.number:05}_{number}"
        return id

    def _show_carefully(self, piece: str) -> None:
        held = self._held
        if held and (len(held) > 1 or len(held[0]) > 11):  # Markup has begun.
            held.append(piece)
            return
        text = held.pop() + piece if held else piece
        safe = leaks.safe_length(text) if self._may_leak else len(text)
        if safe == len(text) and "\ud800" <= text[-1:] <= "\udbff":
            safe -= 1
        if safe < len(text):
            held.append(text[safe:])
        if safe:
            self._emit(Text(clean(text[:safe])))

    def _release_held(self, stop: Stop) -> None:
        held = clean("".join(self._held))
        self._held = []
        if self._may_leak and stop == "end" and not any(part.name for part in self.parts):
            shown = len(said := self.said) - len(held)
            if held and self._recover("text"):
                held = self.said[shown:]
            elif not said.strip():
                self._recover("thinking")
        if held:
            self._emit(Text(held))

    def _recover(self, kind: str) -> bool:
        schemas = {tool["name"]: tool["schema"] for tool in self._request.setup.tools}
        parts = [part for part in self.parts if part.kind == kind]
        rest, calls = leaks.recover("".join([part.text for part in parts]), schemas)
        if calls and kind == "text":
            for part in parts:
                part.pieces = []
            parts[0].pieces = [rest.rstrip()]
        for name, arguments in calls:
            self.open("call", "", name).pieces.append(arguments)
        return bool(calls)

    def _check(self, part: DraftPart) -> None:
        self.count(0)
        self._check_at = self.size + _CHECK_EVERY * (8 if part.kind == "call" else 1)
        allowed = self._guards.reasoning
        if allowed is not None and all(each.kind == "thinking" for each in self.parts):
            if self.size - self._uncounted - len(self.parts) > allowed:
                raise ModelError(f"it thought for over {allowed:,} characters", "reasoning_budget")
            self._check_at = min(self._check_at, allowed)
        if self._guards.repetition:
            part.tail = "".join([part.tail, *part.pieces[part.checked :]])[-repetition.SPAN :]
            part.checked = len(part.pieces)
            if repetition.is_looping(part.tail, part.kind):
                raise ModelError("the reply repeats one passage without end", "repetition")


def _checked(value: T) -> T:
    """Made of a provider's JSON, and now fit to store. Raises `ValueError` for a wrong type."""
    fields = msgspec.structs.asdict(value)
    lists = {name: list(each) for name, each in fields.items() if isinstance(each, tuple)}
    return msgspec.convert(clean_json(fields | lists), type(value))


def _said_once(pieces: list[str], text: str) -> str | None:
    """Arguments that came more than once: whole each time, growing, or after empty ones.

    Empty ones may be `[]`, which is how PHP and Lua write an object with nothing in it.
    """
    if len(pieces) > 2 and all(pieces[-1].startswith(piece) for piece in pieces):
        return clean(pieces[-1])
    decode, found, rest = json.JSONDecoder(strict=False).raw_decode, [], text.strip()
    for _ in range(4):
        try:
            value, end = decode(rest)
        except (ValueError, RecursionError):
            return None
        found.append((value, rest[:end]))
        if not (rest := rest[end:].lstrip()):
            full = [each for each in found if each[0] not in ({}, [])] or [({}, "{}")]
            return full[0][1] if all(value == full[0][0] for value, _ in full) else None
    return None
