r"""Text to forms: tokens, and the brackets around them.

`;` starts a comment, and `[ ]` is the same as `( )`. The literals are `#t`, `#f`, `'()`, `'symbol`,
`"text"` with `\"`, `\\`, `\n` and `\t`, 64-bit integers, money that is exact to a millionth, such
as `$0.25`, and durations such as `500ms`, `30s`, `2min` and `1h`. Types and constructors start with
a capital. Lengths and columns count UTF-8 bytes.

A file, an entry at the prompt or `--input` may be 16 MiB. A file may have 1.5 million tokens and
brackets. Brackets may nest 2,000 deep, or 200 in a type, and files that use one another 50.
"""

from __future__ import annotations

import codecs
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

from msgspec import Struct

from ..core.database_files import open_file
from .problems import Place, Problem, SourceText, syntax_error
from .values import MAX_INT, MIN_INT, Dur, MoneyValue, Sym

MAX_NESTING = 2000
MAX_SOURCE = 16 * 2**20
MAX_TOKENS = 1_500_000

_TOKEN = re.compile(
    r"""(?:\s+|;[^\n]*)*+
    (?: (?P<open>[(\[]) | (?P<close>[)\]]) | (?P<empty>'(?:\(\s*\)|\[\s*\]))
      | (?P<token>[^\s()\[\];"]+) | (?P<string>"(?:[^"\\]+|\\.)*+") | (?P<unclosed>") | \Z )""",
    re.VERBOSE | re.DOTALL,
)
_AMOUNT = re.compile(r"\$(\d+)(?:\.(\d{0,6}))?|([+-]?\d+)|(\d+)(ms|s|min|h)", re.ASCII)
_MILLISECONDS = {"ms": 1, "s": 1000, "min": 60_000, "h": 3_600_000}
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPES = {'"': '"', "\\": "\\", "n": "\n", "t": "\t"}
_CLOSERS = {"(": ")", "[": "]"}
_FRAMES_A_BRACKET = 10
_RAISING = threading.RLock()


class Form(Struct, eq=False):
    """One token, or a list in brackets.

    `text` is a token as it was written; `value` is a literal's value or a list's forms.
    """

    kind: Literal["list", "literal", "upper", "name"]
    text: str
    value: Any
    at: Place


@contextmanager
def room_to_nest() -> Iterator[None]:
    """Lets a pass recurse over the deepest form.

    It must recurse through plain calls and comprehensions: `map`, generators and `f(*xs)` use
    the C stack.
    """
    with _RAISING:
        sys.setrecursionlimit((usual := sys.getrecursionlimit()) + _FRAMES_A_BRACKET * MAX_NESTING)
        try:
            yield
        finally:
            sys.setrecursionlimit(usual)


def source_of(name: str, text: str) -> SourceText:
    """Make a source of a text, without a byte order mark and with its lines ending in LF.

    The first line shows how lines end. Where that is LF, a CR in a string is meant.
    """
    if "\r" in text.partition("\n")[0]:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return SourceText(name, text.removeprefix("\ufeff"))


def read_file(path: Path, at: Place | None = None) -> SourceText:
    """Read a program's file. `at` is the `use` that names it, if one does.

    Raises:
        Problem: The file cannot be read, is too large, or is not text.
    """
    at = at or Place(SourceText(str(path), ""), 0)
    try:
        with open_file(path) as file:
            return read_stream(file, str(path), at)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise Problem("unreadable file", f"cannot read {path}: {why}", at) from None


def too_large(name: str, at: Place | None = None) -> Problem:
    """Make the problem for a source that is over `MAX_SOURCE` bytes."""
    return Problem("unreadable file", f"{name} is over {MAX_SOURCE >> 20} MiB: split it", at)


def read_stream(file: BinaryIO, name: str, at: Place | None = None) -> SourceText:
    """Read a source as UTF-8, or as UTF-16 if it starts with that byte order mark.

    Raises:
        Problem: It is over `MAX_SOURCE` bytes, or cannot be decoded.
    """
    if len(data := file.read(MAX_SOURCE + 1)) > MAX_SOURCE:
        raise too_large(name, at)
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if wide else "utf-8"
    try:
        return source_of(name, data.decode(encoding))
    except UnicodeDecodeError as error:
        good = source_of(name, data[: error.start].decode(encoding))
        raise syntax_error(
            Place(good, len(good.text)), "the next byte is not UTF-8: save the file as UTF-8"
        ) from None


def read(source: SourceText) -> list[Form]:
    """Split a source into its top-level forms.

    Raises:
        Problem: A token or a bracket is wrong, or there are too many or they nest too deep.
    """
    forms: list[Form] = []
    opened: list[tuple[Form, list[Form]]] = []
    for count, match in enumerate(_TOKEN.finditer(source.text)):
        if (kind := match.lastgroup) is None:
            break
        text, at = match[kind], Place(source, match.start(kind))
        if count == MAX_TOKENS:
            raise syntax_error(
                at, f"the file has over {MAX_TOKENS:,} tokens and brackets: split it"
            )
        if kind == "token":
            forms.append(_token(text, at))
        elif kind == "open":
            if len(opened) == MAX_NESTING:
                raise syntax_error(at, f"brackets nest over {MAX_NESTING:,} deep: name parts")
            forms.append(form := Form("list", text, [], at))
            opened.append((form, forms))
            forms = form.value
        elif kind == "close":
            if not opened:
                raise syntax_error(at, f"this {text} closes nothing")
            form, forms = opened.pop()
            if _CLOSERS[form.text] != text:
                raise syntax_error(
                    at, f"the {form.text} on line {form.at.line} needs {_CLOSERS[form.text]} here"
                )
        elif kind == "unclosed":
            raise syntax_error(at, "this string is never closed")
        else:
            forms.append(Form("literal", text, () if kind == "empty" else _string(text, at), at))
    if opened:
        form = opened[-1][0]
        raise syntax_error(form.at, f"this {form.text} is never closed")
    return forms


def left_open(text: str) -> tuple[int, bool]:
    """How many more brackets a text opens than it closes, and whether it ends inside a string."""
    depth = 0
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "unclosed":
            return depth, True
        depth += (match.lastgroup == "open") - (match.lastgroup == "close")
    return depth, False


def _token(text: str, at: Place) -> Form:
    first = text[0]
    if "A" <= first <= "Z":
        return Form("upper", text, None, at)
    if first == "'":
        if text == "'":
            raise syntax_error(at, "only a token or () can be quoted: build lists with (list ...)")
        return Form("literal", text, Sym(text[1:]), at)
    if text in ("#t", "#f"):
        return Form("literal", text, text == "#t", at)
    if first in "$+-0123456789" and (match := _AMOUNT.fullmatch(text)):
        dollars, fraction, integer, count, unit = match.groups()
        if dollars:
            micros = _whole(dollars + (fraction or "").ljust(6, "0"), 1, at)
            return Form("literal", text, MoneyValue(micros), at)
        if count:
            return Form("literal", text, Dur(_whole(count, _MILLISECONDS[unit], at)), at)
        return Form("literal", text, _whole(integer, 1, at), at)
    return Form("name", text, None, at)


def whole_number(numeral: str) -> int | None:
    """Digits with an optional sign, if they fit 64 bits."""
    digits = numeral.lstrip("+-").lstrip("0")[:20] or "0"
    number = -int(digits) if numeral[0] == "-" else int(digits)
    return number if MIN_INT <= number <= MAX_INT else None


def _whole(numeral: str, unit: int, at: Place) -> int:
    number = whole_number(numeral)
    if number is None or number * unit > MAX_INT:
        raise syntax_error(at, "this number does not fit in 64 bits")
    return number * unit


def _string(text: str, at: Place) -> str:
    def unescape(match: re.Match[str]) -> str:
        if match[1] not in _ESCAPES:
            raise syntax_error(
                Place(at.source, at.offset + 1 + match.start()),
                f'unknown escape {match[0]}: a string knows \\" \\\\ \\n and \\t',
            )
        return _ESCAPES[match[1]]

    return _ESCAPE.sub(unescape, text[1:-1])
