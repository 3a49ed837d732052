"""A reply while it streams. Codecs write into it; it emits events and applies the guards."""

from collections.abc import Callable, Container

from ..core.arguments import make_call
from ..core.events import Emit
from ..core.failures import Failure, ModelError
from ..core.messages import Block, Json, Text, Thinking, ToolCall, Usage
from ..core.text import clean
from . import leaks, repetition
from .request import Reply, Request, Stop
from .settings import Guards

MAX_CHARACTERS = 16 * 1024 * 1024
MAX_BLOCKS = 2000
_CHECK_EVERY = 2048

CUT_CALL = "The reply hit its output limit, so this call did not run. Make it again, with less."


class Part:
    """One block of the reply, in pieces."""

    __slots__ = ("call", "checked", "id", "kind", "name", "pieces", "replay", "tail")

    def __init__(self, kind: str, id: str = "", name: str = "") -> None:
        self.kind, self.id, self.name = kind, id, name
        self.pieces: list[str] = []
        self.replay: Json | None = None
        self.call: ToolCall | None = None
        """The call, once it has been announced."""
        self.checked, self.tail = 0, ""

    @property
    def text(self) -> str:
        return clean("".join(self.pieces))


class Draft:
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
        self._number = number
        self.sent = False
        """Whether the provider may be working on the request, and so may bill it."""
        self.size = 0
        """Grows with all real output, so that a stall can be told from it."""
        self.stop: Stop | Failure | None = None
        """How the provider said that the reply ends. A failure if that is not an answer."""
        self.usage: Usage | None = None
        """Set only once it is final."""
        self.charged: float | None = None
        """Dollars, where the provider states its own charge."""
        self.tier: str | None = None
        self.parts: list[Part] = []
        self._request, self._guards, self._emit = request, guards, emit
        self._taken, self._ids, self._on_call = taken, set[str](), on_call
        self._text: Part | None = None
        self._thinking: Part | None = None
        self._check_at = min(_CHECK_EVERY, guards.reasoning or _CHECK_EVERY)
        self._may_leak = guards.leaked_calls and request.may_call and bool(request.setup.tools)
        self._held: list[str] = []
        """Text that is not shown yet, because it may be a call or half a character."""

    def text(self, piece: str) -> None:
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

    def thinking(self, piece: str) -> Part:
        part = self._thinking or self.open("thinking")
        self.add(part, piece)
        if piece:
            self._emit(Thinking(clean(piece)))
        return part

    def open(self, kind: str, id: str = "", name: str = "") -> Part:
        """Start a block: "text", "thinking" or "call"."""
        if len(self.parts) >= MAX_BLOCKS:
            raise ModelError(f"the reply has over {MAX_BLOCKS:,} blocks", "too_large")
        part = Part(kind, id, name)
        self.parts.append(part)
        self.size += 1
        self._text = part if kind == "text" else None
        self._thinking = part if kind == "thinking" else None
        return part

    def add(self, part: Part, piece: str) -> None:
        """Add to a block without showing it, as with a call's arguments."""
        part.pieces.append(piece)
        self.size += len(piece)
        if self.size > self._check_at:
            self._check(part)
        if part.call is not None and piece.strip():
            part.call = None  # It was announced too soon, and will be again under another id.

    def close(self, part: Part) -> None:
        """A call's arguments may be whole. If they parse, it is announced."""
        if part.call is None and part.name and (arguments := part.text).strip():
            call = make_call(self._free_id(part.id), clean(part.name), arguments, part.replay)
            if call.fault is None:
                self._announce(part, call)
                if self._on_call is not None:
                    self._on_call(call)

    @property
    def said(self) -> str:
        """The text so far."""
        return "".join([part.text for part in self.parts if part.kind == "text"])

    def finish(self) -> Reply:
        """Raises unless the provider finished, and said something."""
        if self.stop is None:
            raise ModelError("the reply broke off before its end", "cut")
        if isinstance(self.stop, Failure):
            raise self.stop
        self._release_held()
        blocks = tuple(filter(None, map(self._block, self.parts)))
        if self.stop == "end" and not any(
            isinstance(block, ToolCall) or (isinstance(block, Text) and block.text.strip())
            for block in blocks
        ):
            raise ModelError("the reply has no text and no call", "empty")
        return Reply(blocks, self.stop)

    def _block(self, part: Part) -> Block | None:
        if part.kind != "call":
            text, kind = part.text, Text if part.kind == "text" else Thinking
            return kind(text, part.replay) if text or part.replay else None
        if not part.name:
            raise ModelError("the reply has a call that names no tool", "malformed")
        if part.call is None:
            call = make_call(self._free_id(part.id), clean(part.name), part.text)
            if self.stop == "length" and (call.fault or not part.text.strip()):
                call = ToolCall(call.id, call.name, {}, CUT_CALL)
            self._announce(part, call)
        assert part.call is not None
        return ToolCall(part.call.id, part.call.name, part.call.input, part.call.fault, part.replay)

    def _announce(self, part: Part, call: ToolCall) -> None:
        self._ids.add(call.id)
        part.call = call
        self._emit(call)

    def _free_id(self, given: str) -> str:
        """Deterministic, so that the history stays the same for a prefix cache."""
        id, number = clean(given), len(self._ids)
        while not id or id in self._ids or id in self._taken:
            number += 1
            id = f"call_{self._number:05}_{number}"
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

    def _release_held(self) -> None:
        held = clean("".join(self._held))
        self._held = []
        if self._may_leak and self.stop == "end" and all(p.kind != "call" for p in self.parts):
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

    def _check(self, part: Part) -> None:
        if self.size > MAX_CHARACTERS:
            raise ModelError(f"the reply is over {MAX_CHARACTERS >> 20} MB", "too_large")
        self._check_at = self.size + _CHECK_EVERY * (8 if part.kind == "call" else 1)
        allowed = self._guards.reasoning
        if allowed is not None and all(each.kind == "thinking" for each in self.parts):
            if self.size - len(self.parts) > allowed:
                raise ModelError(f"it thought for over {allowed:,} characters", "reasoning_budget")
            self._check_at = min(self._check_at, allowed)
        if self._guards.repetition:
            part.tail = "".join([part.tail, *part.pieces[part.checked :]])[-repetition.SPAN :]
            part.checked = len(part.pieces)
            if repetition.is_looping(part.tail, part.kind):
                raise ModelError("the reply repeats one passage without end", "repetition")
