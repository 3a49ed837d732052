"""Server-sent events: bytes in, each event's data out."""

import codecs

import msgspec

from ..core.failures import ModelError

MAX_EVENT_BYTES = 16 * 1024 * 1024


class EventStream:
    """Follows the standard, and also takes events that lack the blank line between them.

    Whatever is marked as an error comes out as `{"type": "error", "error": ...}`.
    """

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False
        self._is_error = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_newlines(chunk)
        self._size += len(chunk)
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial = []
        if rest:
            self._partial.append(rest)
        events: list[bytes] = []
        data = self._data
        for line in lines:
            if not line:
                if len(data) == 1 and not self._is_error:
                    events.append(data.pop())
                else:
                    self._dispatch(events)
            elif not data and line.startswith(b"data: "):
                data.append(line[6:])
            elif not line.startswith(b"event: ") or line == b"event: error":
                self._field(line, events)
        if events or (lines and not data):
            self._size = len(rest)
        elif self._size > MAX_EVENT_BYTES:
            limit = MAX_EVENT_BYTES >> 20
            raise ModelError(f"an event of the reply is over {limit} MB", "too_large")
        return events

    def close(self) -> list[bytes]:
        """The last event, if it lacks only its ending. Half of one is dropped."""
        return [data for data in self.feed(b"\n\n\n") if data == b"[DONE]" or is_json(data)]

    def _with_newlines(self, chunk: bytes) -> bytes:
        joined = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return joined.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _field(self, line: bytes, events: list[bytes]) -> None:
        line = line.removeprefix(codecs.BOM_UTF8)
        name, _, value = (b"data", b"", line) if line.startswith(b"{") else line.partition(b":")
        value = value.removeprefix(b" ")
        if name in (b"data", b"error") and len(self._data) == 1 and is_json(self._data[0]):
            self._dispatch(events)
        if name == b"error" or (name, value.strip()) == (b"event", b"error"):
            self._is_error = True
        if name in (b"data", b"error"):
            self._data.append(value)

    def _dispatch(self, events: list[bytes]) -> None:
        data = b"\n".join(self._data)
        if self._is_error:
            error = msgspec.Raw(data) if is_json(data) else data.decode(errors="replace")
            data = msgspec.json.encode({"type": "error", "error": error})
        if data:
            events.append(data)
        self._data.clear()
        self._is_error = False


def is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
