"""What the provider counted for earlier requests, which later ones mostly start with."""

from typing import NamedTuple

from ...core.messages import Json
from .recent import Recent
from .wires import Wire

_TRIMMING = ("truncation", "context_management")
"""With these the provider may have counted less than it was sent."""
_UNREAD = dict.fromkeys(["metadata", "client_metadata", "safeguards", "user", "stream"])
"""These change from one ask to the next, and the model is not shown them."""


class _Counted(NamedTuple):
    rest: Json
    turns: bytes
    attached: int
    tokens: int


class Prefixes:
    """The token counts of recent requests, by which a longer one is bounded more closely."""

    def __init__(self) -> None:
        self._known: Recent[_Counted] = Recent()

    def note(self, wire: Wire, tokens: int) -> None:
        """Remember the input tokens that the provider reported for a request."""
        if (new := _split(wire, tokens)) is not None:
            self._known.add(new, len(new.turns), self._start_of(new))

    def measure(self, wire: Wire) -> tuple[int, int] | None:
        """The tokens of the part that has not changed, and the bytes of the rest."""
        if (new := _split(wire, 0)) is None or (older := self._start_of(new)) is None:
            return None
        if older.attached != new.attached:
            return None
        return older.tokens, len(new.turns) - len(older.turns)

    def _start_of(self, new: _Counted) -> _Counted | None:
        for older in self._known:
            unclosed = memoryview(older.turns)[:-1]
            if new.turns.startswith(unclosed) and new.rest == older.rest:
                return older
        return None


def _split(wire: Wire, tokens: int) -> _Counted | None:
    body, contents = wire.body, wire.contents
    if wire.turns is None or any(map(body.get, _TRIMMING)):
        return None
    if contents.points_elsewhere or contents.stored:
        return None
    rest = body | _UNREAD | {wire.turns_field: None, "model": wire.model}
    return _Counted(rest, wire.turns, len(contents.attached), tokens)
