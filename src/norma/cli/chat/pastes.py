"""Pastes: reading one in time that grows only with its length, and folding a long one."""

import re
from collections.abc import Callable

from ...core.text import clean
from .lines import MAX_PROMPT

_START, _END = "\x1b[200~", "\x1b[201~"
_MOST_KEPT = 3 * MAX_PROMPT
"""So much that a paste which was cut is still refused once its CRLFs are LFs."""
_UNFOLDED_LINES, _UNFOLDED_CHARACTERS = 10, 1000
_LABEL = re.compile(r"\[Paste \d+: [\d,]+ (?:lines|characters)\]")


class FoldedPastes:
    """The long pastes of one chat. In the editor and the scrollback, a label stands for each."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def add(self, pasted: str) -> str:
        """What to put in the editor: the paste itself if it is short, and else its new label."""
        lines = pasted.strip().count("\n") + 1
        if lines <= _UNFOLDED_LINES and len(pasted.strip()) <= _UNFOLDED_CHARACTERS:
            return pasted
        size = f"{lines:,} lines" if lines > 1 else f"{len(pasted):,} characters"
        label = f"[Paste {len(self._texts) + 1}: {size}]"
        self._texts[label] = clean(pasted)
        return label

    def unfold(self, text: str) -> str:
        """The text with each label replaced by its paste."""
        return _LABEL.sub(lambda found: self._texts.get(found[0], found[0]), text)

    def fold(self, text: str) -> str:
        """The text with each paste replaced by its label, for showing."""
        for label, pasted in reversed(self._texts.items()):
            text = text.replace(pasted.strip(), label)
        return text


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
