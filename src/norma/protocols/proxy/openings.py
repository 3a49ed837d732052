"""Reading a request without reading again the turns that an earlier one brought.

An agent sends its whole conversation with each ask. The turns that it opens with are found by
their bytes, and go on as they went before. Only plain ones are passed over, so no cost is missed.
"""

import re
import secrets
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from ...core.messages import Json
from ..messages import read_object
from .contents import Contents
from .recent import Recent
from .refusals import misshapen
from .wires import Wire

_LEAST = 4096
"""Fewer bytes than these are quicker to read than to look for."""
_UNSETTLED = 4
"""Clients move their cache marks along the last few turns."""

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw])
_items = msgspec.json.Decoder(list[msgspec.Raw])


class _Opening(NamedTuple):
    kind: type[Wire]
    written: bytes
    """Some turns, and the commas between them, as the program wrote them."""
    sent: msgspec.Raw


class RequestReading(NamedTuple):
    """A request's parsed body, with the bytes that were parsed and any opening passed over."""

    kind: type[Wire]
    body: Json
    """If it has an opening, that is one item of its turns."""
    data: bytes
    opening: _Opening | None = None


def parsed(data: bytes, what: str = "its body") -> Json:
    """The JSON object that a program sent. Raises `SetupError` if it is anything else."""
    try:
        return read_object(data)
    except ValueError as error:
        raise misshapen(f"{what} is {error}") from None


class Openings:
    """The plain turns that recent requests began with, which need not be parsed again."""

    def __init__(self) -> None:
        self._known: Recent[_Opening] = Recent()
        self._mark = secrets.token_hex(16)

    def read(self, data: bytes, kind: type[Wire]) -> RequestReading:
        """Parse a request's body. Raises `SetupError` unless it is a JSON object.

        What is forwarded is made from this, so the provider cannot read it another way.
        """
        if start := re.search(rb'"%b"\s*:\s*\[\s*' % kind.turns_field.encode(), data):
            for opening in self._known:
                if opening.kind is kind and data.startswith(opening.written, start.end()):
                    if reading := self._read_after(opening, data, start.end()):
                        return reading
                    break
        return RequestReading(kind, parsed(data), data)

    def _read_after(self, opening: _Opening, data: bytes, at: int) -> RequestReading | None:
        """A mark stands in for it, and shows whether it was where the turns begin."""
        kind, written, sent = opening
        rest = b'%b"%b"%b' % (data[:at], self._mark.encode(), data[at + len(written) :])
        with suppress(ValueError):
            body = read_object(rest)
            if isinstance(turns := body.get(kind.turns_field), list) and turns[:1] == [self._mark]:
                turns[0] = sent
                return RequestReading(kind, body, rest, opening)
        return None

    def note(self, reading: RequestReading) -> None:
        """Remember the plain turns that a request opens with.

        For a request that was accepted. This takes a while, so it comes after the reply.
        """
        kind, body, data, older = reading
        if not isinstance(turns := body.get(kind.turns_field), list):
            return
        count = _plain_ones(kind, turns[:-_UNSETTLED])
        if count <= (older is not None):
            return
        with suppress(ValueError, RecursionError):  # Only a laxer reader took it.
            written = _first(count, bytes(_fields.decode(data)[kind.turns_field]))
            if older is not None:
                written = older.written + written[len(self._mark) + 2 :]
            if len(written) >= _LEAST:
                sent = msgspec.Raw(msgspec.json.encode(turns[:count])[1:-1])
                self._known.add(_Opening(kind, written, sent), len(written) + len(sent), older)


def _plain_ones(kind: type[Wire], turns: list[Any]) -> int:
    """How many come before the first that may cost more than text. Mostly none does."""

    def are_plain(some: list[Any]) -> bool:
        kind.read_turns(contents := Contents(), some)
        return contents.is_plain

    if are_plain(turns):
        return len(turns)
    return next((number for number, turn in enumerate(turns) if not are_plain([turn])), 0)


def _first(count: int, array: bytes) -> bytes:
    """That many items of a JSON array, as they are written there. The others are usually few."""
    end = len(array) - 1
    for item in reversed(_items.decode(array)[count:]):
        end = array.rindex(item, 0, end)
    return array[1:end].strip().removesuffix(b",").rstrip()
