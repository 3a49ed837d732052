"""Reading a paste from a terminal in time that grows with its length, and not with its square."""

from collections.abc import Callable

from .lines import MAX_PROMPT

_START, _END = "\x1b[200~", "\x1b[201~"
_MOST_KEPT = 3 * MAX_PROMPT
"""So much that a paste which was cut is still refused once its CRLFs are LFs."""


class WholePastes:
    """Holds back a paste until its end. prompt_toolkit would copy all of it at each kilobyte."""

    def __init__(self, read: Callable[[], str]) -> None:
        self._read = read
        self._held: list[str] = []
        self._size, self._tail, self._pasting = 0, "", False

    def __call__(self) -> str:
        recent = self._tail + (data := self._read())
        self._tail = recent[1 - len(_END) :]
        if (start := recent.rfind(_START)) != (end := recent.rfind(_END)):
            self._pasting = start > end
        if self._size <= _MOST_KEPT:
            self._held.append(data)
            self._size += len(data)
        elif not self._pasting:
            self._held.append(recent)
        if self._pasting:
            return ""
        whole, self._held, self._size = "".join(self._held), [], 0
        return whole
