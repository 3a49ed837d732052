"""A text file as it was saved, so that changing part of it leaves every other byte alone."""

import codecs
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise, takewhile

from ...core.failures import ToolError
from .nearest import nearest

SNIFF_BYTES = 8000
MAX_BYTES = 64 << 20
MAX_REPLACEMENTS = 100_000
MAX_MIXED_LINES = 200_000

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")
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


def has_cr_endings(text: str) -> bool:
    """Whether lines end in a lone CR, as on the classic Mac OS and in some programs' exports."""
    return "\n" not in text and "\r" in text


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ToolError(f"the file would be over {MAX_BYTES >> 20} MB: make it with a command")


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
            ending = "\r" if has_cr_endings(self.text) else _ending_at(self.text, 0)
            content = _with_endings(content, self.text, ending)
        return replace(self, text=content)

    def edited(self, old: str, new: str, everywhere: bool) -> tuple["Document", int]:
        """The document with `old` replaced, and how many times it was."""
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
        if has_cr_endings(self.text):
            text, old, new = (each.replace("\r", "\n") for each in (self.text, old, new))
            done, count = replace(self, text=text).edited(old, new, everywhere)
            return replace(self, text=done.text.replace("\n", "\r")), count
        if not old:
            raise ToolError("old_string is empty: give the text to replace, or use Write")
        if old == new:
            raise ToolError("old_string and new_string are the same, line endings aside")
        text, plain = self.text, self.text.replace("\r\n", "\n")
        foreign = not (old + new).isascii() and _UNDECODED.search(text)
        # Other letters would put a second encoding into a file that is not in UTF-8 at all.
        if foreign and ("\ufffd" in old + new or not _DECODED.search(text)):
            raise ToolError(_NOT_UTF8)
        starts = list(islice(_find(plain, old, everywhere), MAX_REPLACEMENTS + 1))
        if not starts:
            raise ToolError(f"old_string was not found. {readable(nearest(plain, old, new))}")
        if len(starts) > MAX_REPLACEMENTS:
            raise ToolError(f"old_string occurs over {MAX_REPLACEMENTS:,} times: use a command")
        if len(starts) > 1 and not everywhere:
            spans = pairwise([0, *starts[:20]])
            lines = list(accumulate((plain.count("\n", *span) for span in spans), initial=1))[1:]
            raise ToolError(
                f"old_string occurs {len(starts)} times, at lines {', '.join(map(str, lines))}"
                f"{', ...' if len(starts) > 20 else ''}. Include a neighbouring line so that only "
                "one is left, or set replace_all"
            )
        check_size(len(text) + len(starts) * (len(new) - len(old)))
        if len(plain) == len(text):
            return replace(self, text=text.replace(old, new)), len(starts)
        return replace(self, text="".join(_spliced(text, starts, len(old), new))), len(starts)


def _spliced(text: str, starts: list[int], length: int, new: str) -> Iterator[str]:
    """The parts of a text with `new` at each start. Starts and `length` count a CRLF as one."""
    done = passed = 0
    ending, holds_to = "\n", -1
    for at in starts:
        start = _forward(text, done, at - passed)
        end = _forward(text, start, length)
        if start > holds_to:  # Once for each line, however many edits it has.
            ending, holds_to = _ending_at(text, start), text.find("\n", start)
            holds_to = len(text) if holds_to < 0 else holds_to
        yield text[done:start]
        yield _with_endings(new, text[start:end], ending)
        done, passed = end, at + length
    yield text[done:]


def _forward(text: str, at: int, steps: int) -> int:
    while steps:
        at, steps = at + steps, text.count("\r\n", at, at + steps + 1)
    return at


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def _find(text: str, part: str, everywhere: bool) -> Iterator[int]:
    """Matches that overlap make a single edit ambiguous too, and one such is enough to show it."""
    at, step = text.find(part), len(part) if everywhere else 1
    while at >= 0:
        yield at
        at, step = text.find(part, at + step), len(part)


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
    if max(old.count("\n"), new.count("\n")) > MAX_MIXED_LINES:
        raise ToolError(
            f"this is over {MAX_MIXED_LINES:,} lines with mixed line endings: edit a smaller part"
        )
    before, after = _LINE.findall(old), _LINE.findall(new)
    plain = [line.replace("\r\n", "\n") for line in before]
    head = shared(plain, after)
    tail = shared(plain[head:][::-1], after[head:][::-1])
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


def shared(one: list[str], other: list[str]) -> int:
    """How many lines both start with."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))
