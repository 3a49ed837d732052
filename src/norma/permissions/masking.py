"""Keeping known secret values out of what a model, the journal and an export get.

A value is replaced by a mask such as `MASKED-DB_PASS-3f9a1c`. A mask is made from where the value
was found, so it tells nothing of the value and is the same in the next process. It has no character
that a URL, a shell or JSON would take for its own.

Values are masked in every result, error, progress event and saved output, in every mode and after
an approval too. These are known:

- the keys of the run's models;
- variables named like a secret, such as `*_KEY`, `*_TOKEN`, `*_PASS` and `*SECRET*`, and passwords
  in URLs;
- in the project's files of secrets: private keys, values with such names, and values that look
  random.

A value that is under eight characters, or is a plain word, is masked only beside its name.

Edit and Write put the values back, so a file that the model saw masked keeps its secrets. Any other
call that could store a mask is refused, as is a mask in a file that did not hold its value. For a
rewind, the earlier content of such a file is recorded encrypted, under `undo.key` in the user's
data folder.
"""

# This runs for every call, and pathlib is several times slower on these strings.
# ruff: noqa: PTH116

import hashlib
import json
import os
import re
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from ..core.failures import ToolError
from .repository import small_file
from .secret_values import Secret, in_file, in_key, in_variable

MASK = re.compile(r"MASKED-\w{1,40}-[0-9a-f]{6}", re.ASCII)

_CUT = "[..."
"""How Read and Grep end a line that they shorten."""
_TELLING = 4
"""The start of a secret is held back from this many characters on. A prompt may end in fewer."""
_UTF16 = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


class _Table(NamedTuple):
    """It is replaced and never changed, so any thread may read it."""

    masked: dict[str, str]
    """Each text that holds a secret, and what is shown instead."""
    values: dict[str, str]
    """What each mask stands for."""
    ordered: list[str]
    longest: int


class Secrets:
    """The secret values that a session knows of. It never forgets one."""

    def __init__(self) -> None:
        self._table = _Table({}, {}, [], 0)
        self._files: dict[str, tuple[int, int, int] | None] = {}
        self._lock = threading.Lock()

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        """Take the values of those that look secret."""
        found = (_in_variable(name, value) for name, value in variables.items())
        self._add("environment", [secret for secrets in found for secret in secrets])

    def learn_keys(self, keys: Iterable[str]) -> None:
        """Take the keys of models."""
        self._add("model", [secret for key in keys for secret in in_key(key)])

    def learn_files(self, paths: Iterable[str], root: Path) -> None:
        """Take the values in these files of secrets, and any new ones in those given before."""
        for path in dict.fromkeys([*paths, *self._files]):
            try:
                status = os.stat(path)
            except OSError:
                continue
            stamp = status.st_ino, status.st_size, status.st_ctime_ns
            if self._files.get(path) != stamp:
                text, _ = _decode(small_file(Path(path)))
                origin = path.removeprefix(str(root))
                self._add(origin, list(in_file(Path(path).name, text.removeprefix("\ufeff"))))
                self._files = self._files | {path: stamp}

    def mask(self, text: str) -> str:
        """The text with a mask for each known value, and no part of one where a line was cut."""
        text = self._replace(text)
        if _CUT not in text or not self._table.masked:
            return text
        *cut, last = text.split(_CUT)
        return _CUT.join([*(each[: self.unfinished(each, 2 * _TELLING)] for each in cut), last])

    def mask_file(self, data: bytes) -> bytes:
        """A file's content with masks, in its own encoding."""
        if not self._table.masked:
            return data
        text, encode = _decode(data)
        masked = self._replace(text)
        return data if masked == text else encode(masked)

    def rewrite(
        self, before: bytes | None, change: Callable[[bytes | None], tuple[bytes, str]]
    ) -> tuple[bytes, str]:
        """Apply a change to a file as the model sees it, and put the values back.

        `change` gives the new content, and a receipt that is passed on.
        Raises `ToolError` for a mask whose value the file did not hold: writing the mask would
        lose the value, and writing the value would spread it.
        """
        seen = before and self.mask_file(before)
        after, receipt = change(seen)
        if b"MASKED-" not in after and after[:2] not in _UTF16:
            return after, receipt
        text, encode = _decode(after)
        literal = set(MASK.findall(_decode(before or b"")[0]))
        held = set(MASK.findall(_decode(seen or b"")[0])) - literal

        def value_of(found: re.Match[str]) -> str:
            if found[0] in held:
                return self._table.values.get(found[0], found[0])
            if found[0] in literal:
                return found[0]
            raise ToolError(
                f"{found[0]} is a mask for a secret that this file does not hold, so nothing was "
                "written: Read the file again, or have the program get the secret from where it is"
            )

        return encode(MASK.sub(value_of, text)), receipt

    def unfinished(self, text: str, least: int) -> int:
        """Where `least` or more characters at the end could start a secret; else the end."""
        _, _, ordered, longest = self._table
        first = max(text.rfind("\n") + 1, len(text) - longest + 1)
        for start in range(first, len(text) - least + 1):
            rest = text[start:]
            following = bisect_right(ordered, rest)
            if following < len(ordered) and ordered[following].startswith(rest):
                return start
        return len(text)

    def settled(self, text: str) -> int:
        """How much of a text no further output can make part of a secret."""
        end = self.unfinished(text, 1)
        if end == len(text):
            return end
        line = text.rfind("\n") + 1
        pattern = self._pattern(text[line:])
        for found in pattern.finditer(text, line) if pattern else ():
            if found.start() < end < found.end():
                return found.end() + self.unfinished(text[found.end() :], 1)
        return end

    def _pattern(self, text: str) -> re.Pattern[str] | None:
        """Looking for each value is several times faster than one expression for all."""
        table = self._table
        present = [each for each in table.masked if each in text]
        if not present:
            return None
        present += table.values.keys() & MASK.findall(text)  # A mask's name may be a value too.
        return re.compile("|".join(map(re.escape, sorted(present, key=len, reverse=True))))

    def _replace(self, text: str) -> str:
        if pattern := self._pattern(text):
            return pattern.sub(lambda found: self._table.masked.get(found[0], found[0]), text)
        return text

    def _add(self, origin: str, secrets: list[Secret]) -> None:
        spelled = [each for secret in secrets for each in _spellings(secret)]
        with self._lock:
            if all(b + value + a in self._table.masked for _, value, b, a in spelled):
                return
            masked, values = dict(self._table.masked), dict(self._table.values)
            counts: dict[str, int] = {}
            for name, value, before, after in spelled:
                while before + value + after not in masked:
                    counts[name] = counts.get(name, 0) + 1
                    mask = _mask(origin, name, counts[name])
                    if mask not in values:
                        values[mask] = value
                        masked[before + value + after] = before + mask + after
            self._table = _Table(masked, values, sorted(masked), max(map(len, masked)))


class MaskedStream:
    """Masks output that comes in pieces, any of which may end within a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._open = b""
        """The end of the output, which may turn out to start a secret."""
        self._passed = 0
        """How much of that was too short to tell anything, and was passed on."""

    def feed(self, data: bytes) -> bytes:
        """What can be shown now. Empty `data` says that the output has ended."""
        whole = self._open + data
        text = whole.decode(errors="surrogateescape")
        end = self._secrets.settled(text) if data else len(text)
        rest = text[end:].encode(errors="surrogateescape")
        shown = self._secrets.mask(text[:end]).encode(errors="surrogateescape")
        shown += rest if len(rest) < _TELLING else b""
        passed = self._open[: self._passed]
        still_open = max(len(passed) - (len(whole) - len(rest)), 0)
        self._open = rest
        self._passed = len(rest) if len(rest) < _TELLING else still_open
        if passed.startswith(shown):
            return b""
        return shown.removeprefix(passed)


@lru_cache(maxsize=1024)
def _in_variable(name: str, value: str) -> tuple[Secret, ...]:
    return tuple(in_variable(name, value))


def _spellings(secret: Secret) -> list[Secret]:
    """As it is, inside JSON, and inside a URL."""
    value = secret.value
    forms = (value, json.dumps(value, ensure_ascii=False)[1:-1], json.dumps(value)[1:-1])
    in_url = quote(value, safe="", errors="replace")
    return [secret._replace(value=form) for form in dict.fromkeys([*forms, in_url])]


def _mask(origin: str, name: str, count: int) -> str:
    label = re.sub(r"\W", "_", name, flags=re.ASCII)[:40] or "SECRET"
    place = hashlib.sha256(ascii((origin, name, count)).encode()).hexdigest()[:6]
    return f"MASKED-{label}-{place}"


def _decode(data: bytes) -> tuple[str, Callable[[str], bytes]]:
    """The text, and the way back to the very same bytes."""
    encoding, errors = "utf-8", "surrogateescape"
    if data[:2] in _UTF16 and len(data) % 2 == 0:
        encoding, errors = _UTF16[data[:2]], "surrogatepass"
    return data.decode(encoding, errors), lambda text: text.encode(encoding, errors)
