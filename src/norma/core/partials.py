"""A typed answer so far, read from a reply that is still coming."""

import re

import jiter

from .answers import Answer
from .events import Partial

_OPENING = re.compile(r"\s*(```(json)?\s*)?", re.IGNORECASE)
_GROWTH = 32
"""It is read again once it has grown by this part of itself, so the work grows as it does."""


class Partials:
    """Makes `Partial` events of the pieces of one reply's text."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self.start()

    def start(self, text: str = "") -> None:
        """Begin another reply, which carries on from `text`."""
        self._pieces = [text]
        self._size = len(text)
        self._due = 0
        self._last: object = None

    def add(self, text: str) -> Partial | None:
        """Take the next piece. Gives an event if one is due, and the answer has changed."""
        self._pieces.append(text)
        self._size += len(text)
        if self._size < self._due:
            return None
        self._due = self._size + self._size // _GROWTH
        whole = "".join(self._pieces)
        self._pieces = [whole]
        value = self._read(whole)
        if not value or value == self._last:
            return None
        self._last = value
        return Partial(value)

    def _read(self, text: str) -> object:
        json = _OPENING.sub("", text, count=1).encode()
        try:
            value = jiter.from_json(json, partial_mode="trailing-strings", allow_inf_nan=False)
        except ValueError:  # Words, such as those before a call.
            return None
        return self._answer.unwrapped(value)
