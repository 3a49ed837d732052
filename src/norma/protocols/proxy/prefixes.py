"""What the provider counted for earlier requests, which later ones mostly start with."""

from collections import deque
from typing import Any, NamedTuple

import msgspec

from ...core.messages import Json
from .wires import Wire

_CONVERSATIONS = 16
_TURNS = ("messages", "input", "contents")
_TRIMMING = ("truncation", "context_management")
"""With these the provider may have counted less than it was sent."""


class _Counted(NamedTuple):
    rest: Json
    turns: list[Any]
    attached: int
    tokens: int


class Prefixes:
    def __init__(self) -> None:
        self._known: deque[_Counted] = deque(maxlen=_CONVERSATIONS)

    def note(self, wire: Wire, tokens: int) -> None:
        if (new := _split(wire, tokens)) is not None:
            if (older := self._start_of(new)) is not None:
                self._known.remove(older)
            self._known.appendleft(new)

    def measure(self, wire: Wire) -> tuple[int, int] | None:
        """The tokens of the part that has not changed, and the bytes of the rest."""
        if (new := _split(wire, 0)) is None or (older := self._start_of(new)) is None:
            return None
        if older.attached != new.attached:
            return None
        return older.tokens, len(msgspec.json.encode(new.turns[len(older.turns) :]))

    def _start_of(self, new: _Counted) -> _Counted | None:
        for older in self._known:
            if new.turns[: len(older.turns)] == older.turns and new.rest == older.rest:
                return older
        return None


def _split(wire: Wire, tokens: int) -> _Counted | None:
    body, contents = wire.body, wire.contents
    name = next((name for name in _TURNS if isinstance(body.get(name), list)), None)
    if name is None or contents.points_elsewhere or any(map(body.get, _TRIMMING)):
        return None
    rest = body | {name: None, "model": wire.model}
    return _Counted(rest, body[name], len(contents.attached), tokens)
