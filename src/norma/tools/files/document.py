"""A text file as it was saved, so that changing part of it leaves every other byte alone."""

import codecs
import difflib
import re
from bisect import bisect_left
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from itertools import islice

from ...core.failures import ToolError

SNIFF_BYTES = 8000

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")
_NUMBERED = re.compile(r"^ *\d+\t", re.MULTILINE)
_NOT_UTF8 = (
    "the file has bytes that are not UTF-8, which Read shows as \ufffd, and this would damage it. "
    "Edit only the ASCII text around them, or first convert the file with iconv"
)


def encoding_of(start: bytes) -> tuple[bytes, str]:
    """The byte order mark that a file begins with, if any, and the encoding of the rest."""
    return next((pair for pair in _BOMS.items() if start.startswith(pair[0])), (b"", "utf-8"))


def is_binary(start: bytes) -> bool:
    if start.startswith(codecs.BOM_UTF32_LE):  # It begins as the mark of UTF-16 does.
        return True
    return encoding_of(start)[1] == "utf-8" and b"\0" in start[:SNIFF_BYTES]


def readable(text: str) -> str:
    return text if text.isascii() else _UNDECODED.sub("\ufffd", text)


@dataclass(frozen=True)
class Document:
    text: str
    """With its own line endings. Bytes that do not decode are held as lone surrogates."""
    bom: bytes = b""
    encoding: str = "utf-8"

    @classmethod
    def decode(cls, data: bytes) -> "Document":
        bom, encoding = encoding_of(data)
        try:
            return cls(data[len(bom) :].decode(encoding, _errors(encoding)), bom, encoding)
        except UnicodeDecodeError:
            raise ToolError(f"the file is marked as {encoding}, but is not whole") from None

    def encode(self) -> bytes:
        return self.bom + self.text.encode(self.encoding, _errors(self.encoding))

    def overwritten(self, content: str) -> "Document":
        """New text in this file's encoding and, unless it brings its own CRLFs, line endings."""
        if "\ufffd" in content and _UNDECODED.search(self.text):
            raise ToolError(_NOT_UTF8)
        if self.bom:
            content = content.removeprefix("\ufeff")
        if "\r\n" not in content:
            content = _with_endings(content, self.text, _ending_at(self.text, 0))
        return replace(self, text=content)

    def edited(self, old: str, new: str, everywhere: bool) -> tuple["Document", int]:
        """The document with `old` replaced, and how many times it was."""
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        if not old:
            raise ToolError("old_string is empty: give the text to replace, or use Write")
        if old == new:
            raise ToolError("old_string and new_string are the same, line endings aside")
        text, plain = self.text, self.text.replace("\r\n", "\n")
        foreign = not (old + new).isascii() and _UNDECODED.search(text)
        # Other letters would put a second encoding into a file that is not in UTF-8 at all.
        if foreign and ("\ufffd" in old + new or not _DECODED.search(text)):
            raise ToolError(_NOT_UTF8)
        starts = _find(plain, old, len(old) if everywhere else 1)
        if not starts:
            raise ToolError(f"old_string was not found. {_nearest(plain, old, new)}")
        if len(starts) > 1 and not everywhere:
            lines = ", ".join(str(plain.count("\n", 0, at) + 1) for at in starts[:20])
            raise ToolError(
                f"old_string occurs {len(starts)} times, at lines {lines}"
                f"{', ...' if len(starts) > 20 else ''}. Include a neighbouring line so that only "
                "one is left, or set replace_all"
            )
        if len(plain) == len(text):
            return replace(self, text=text.replace(old, new)), len(starts)
        # Where each CRLF's newline stands in `plain`: an offset there is short by those before it.
        breaks = [found.start() - n for n, found in enumerate(re.finditer("\r\n", text))]
        parts, done = [], 0
        for at in starts:
            start, end = (each + bisect_left(breaks, each) for each in (at, at + len(old)))
            parts.append(text[done:start])
            ending = _ending_at(text, start) if "\n" in new else "\n"
            parts.append(_with_endings(new, text[start:end], ending))
            done = end
        return replace(self, text="".join([*parts, text[done:]])), len(starts)


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def _find(text: str, part: str, step: int) -> list[int]:
    starts = []
    at = text.find(part)
    while at >= 0:
        starts.append(at)
        at = text.find(part, at + step)
    return starts


def _ending_at(text: str, offset: int) -> str:
    """How the line at an offset ends; for a last line with no ending, the line before."""
    at = text.find("\n", offset)
    at = text.rfind("\n") if at < 0 else at
    return "\r\n" if at > 0 and text[at - 1] == "\r" else "\n"


def _with_endings(new: str, old: str, ending: str) -> str:
    """Lines that were in `old` keep their endings, and others follow the line above."""
    crlfs = old.count("\r\n")
    if crlfs in (0, old.count("\n")):
        return new.replace("\n", ending)
    before, after = _LINE.findall(old), _LINE.findall(new)
    plain = [line.replace("\r\n", "\n") for line in before]
    head = _shared(plain, after)
    tail = _shared(plain[head:][::-1], after[head:][::-1])
    kept: defaultdict[str, deque[str]] = defaultdict(deque)
    for at in range(head, len(before) - tail):
        kept[plain[at]].append(before[at])
    if head < len(before) and before[head].endswith("\n"):
        ending = _ending_at(before[head], 0)
    middle = []
    for line in after[head : len(after) - tail]:
        middle.append(kept[line].popleft() if kept.get(line) else line.replace("\n", ending))
        ending = _ending_at(middle[-1], 0)
    return "".join([*before[:head], *middle, *before[len(before) - tail :]])


def _shared(one: list[str], other: list[str]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _nearest(text: str, old: str, new: str) -> str:
    """What will most help a model whose text did not match."""
    if _NUMBERED.match(old) and _NUMBERED.sub("", old) in text:
        return "Leave out the line numbers and the tab that Read puts before each line."
    lines, wanted = text.split("\n"), old.strip("\n").split("\n")
    places = defaultdict(list)
    for number, line in enumerate(lines):
        places["".join(line.split())[:300]].append(number)
    # Each wanted line votes for where the passage would start, a rare line more strongly.
    votes: defaultdict[int, float] = defaultdict(float)
    keys = [(n, key) for n, line in enumerate(wanted[:200]) if (key := "".join(line.split())[:300])]
    for offset, key in keys:
        for number in places.get(key, ())[:200]:
            votes[max(number - offset, 0)] += len(key) / len(places[key])
    if keys and not votes:
        offset, key = max(keys, key=lambda pair: len(pair[1]))
        pieces = [key[n : n + 4] for n in range(0, len(key), max(len(key) // 8, 2))]
        likely = sorted(islice(places, 200_000), key=lambda k: -sum(p in k for p in pieces))[:50]
        holding = [each for each in likely if key in each]
        for close in holding[:1] or difflib.get_close_matches(key, likely, 1, 0.5):
            votes[max(places[close][0] - offset, 0)] = 1
    done = " new_string is already there." if len(new.strip()) > 10 and new in text else ""
    if not votes:
        return f"Read the file again and copy the text exactly.{done}"
    first = max(votes, key=votes.__getitem__)
    passage = enumerate(lines[first : first + min(len(wanted), 40)], first + 1)
    listing = "\n".join(f"{number:6}\t{readable(line[:500])}" for number, line in passage)
    return f"It must match exactly, white space included.{done} The nearest text is:\n{listing}"
