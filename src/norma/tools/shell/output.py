"""What a command printed: both ends in memory, and all of it in a file once it is long."""

import os
import re
import threading
from pathlib import Path

from ..paths import ROOM

MAX_BYTES = 50 << 20
SCROLLBACK = 256 << 10

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
"""What a terminal obeys and does not show: colours, moves of the cursor, titles and links."""
_BRIEF, _BRIEF_START, _BRIEF_END = 6000, 1000, 3000

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
_CONTINUATION = bytes(range(0x80, 0xC0))


def decode(data: bytes, *, cut_start: bool = False) -> str:
    """Output as text, without colour codes and the like.

    With `cut_start`, the rest of a character that was cut in two is dropped.
    """
    whole = data.lstrip(_CONTINUATION) if cut_start else data
    return _ESCAPES.sub("", whole.decode(errors="replace"))


def whole_characters(data: bytes) -> bytes:
    """Without a last character that lacks some of its bytes."""
    for back, byte in enumerate(data[:-4:-1], 1):
        if byte >= 0xC0:
            return data[:-back] if back < 2 + (byte >= 0xE0) + (byte >= 0xF0) else data
    return data


class Output:
    """One thread adds, and any may read. With no `path`, only the scrollback is kept."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.size = 0
        self.lines = 0
        self.problem = ""
        """Why the file is incomplete, if it is."""
        self._head = b""
        self._tail = bytearray()
        self._saved: int | None = None
        self._lock = threading.Lock()
        self._saving = threading.Lock()

    def add(self, data: bytes) -> None:
        """Take the next bytes that were printed, and save them too once the output is long."""
        with self._lock:
            self._head += data[: ROOM - len(self._head)]
            self._tail += data
            del self._tail[:-SCROLLBACK]
            self.size += len(data)
            self.lines += data.count(b"\n")
        if self._saved is not None or self.size > ROOM:
            self.save()

    def save(self) -> None:
        """Bring the file up to date, and keep it so from now on."""
        with self._saving:
            if self.path is None or self.problem or (self._saved or 0) > MAX_BYTES:
                return
            self._saved = self._saved or 0
            data = self.since(self._saved)[1]
            try:
                with os.fdopen(os.open(self.path, _APPEND, 0o600), "ab") as file:
                    self._saved += file.write(data)
            except OSError as error:
                self.problem = error.strerror or str(error)

    def since(self, cursor: int) -> tuple[int, bytes]:
        """What came after byte `cursor`, or as much as is kept; and where that starts."""
        with self._lock:
            first = self.size - len(self._tail)
            start = min(max(cursor, first), self.size)
            return start, bytes(self._tail[start - first :])

    def tail(self, room: int) -> str:
        """The last `room` bytes as text, behind a note if anything before them is left out."""
        start, data = self.since(self.size - room)
        return (self._gap(start) if start else "") + decode(data, cut_start=start > 0)

    def ends(self) -> str:
        """All of it if that fits in a result, else its start and its end."""
        if self.size <= ROOM:
            return decode(self._head)
        head = whole_characters(self._head[: ROOM // 2])
        start, tail = self.since(self.size - ROOM // 2)
        return f"{decode(head)}\n{self._gap(start - len(head))}{decode(tail, cut_start=True)}"

    def brief(self) -> str:
        """All of it if it is short, else its first and last lines and the file that has the rest.

        This blocks.
        """
        text = self.ends()
        if len(text) <= _BRIEF:
            return text
        self.save()
        if self.problem:
            return text
        start, end = text[:_BRIEF_START], text[-_BRIEF_END:]
        start = start.rpartition("\n")[0] or start
        end = end.partition("\n")[2] or end
        return f"{start}\n{self._gap(self.size - len((start + end).encode()))}{end}"

    def _gap(self, missing: int) -> str:
        where = f"could not be saved: {self.problem}" if self.problem else f"are in {self.path}"
        whole = f"All {self.size:,} bytes, {self.lines:,} lines"
        return f"[{missing:,} bytes left out. {whole}, {where}]\n"
