"""Telling a model that is stuck in a loop from one that honestly repeats itself."""

import zlib

SPAN = 65_536
"""How much of the end of a text is worth passing to `is_looping`."""

_PROBE = 1000
_PROSE_SPAN = 3000
_BLANK_SPAN = 10_000
"""Anything else must fill all of `SPAN`: rulers, rows of zeros and base64 repeat honestly."""
_THOUGHT_SPAN = 8000


def is_looping(tail: str, kind: str) -> bool:
    """Whether a text, a thought or a call's arguments end in one passage, over and over."""
    if len(tail) < _PROSE_SPAN:
        return False
    probe = tail[-_PROBE:]
    if (earlier := tail.rfind(probe, 0, len(tail) - 1)) >= 0:
        period = len(tail) - _PROBE - earlier
        least = SPAN
        if probe.isspace():
            least = _BLANK_SPAN
        elif kind != "call" and _is_prose(probe):
            least = _PROSE_SPAN
        span = max(least, 4 * period)
        if len(tail) >= span and tail[-span:-period] == tail[-span + period :]:
            return True
    if kind == "thinking" and len(tail) >= _THOUGHT_SPAN and _is_prose(probe):
        # Thoughts go round with small changes. Those leave next to nothing new to compress.
        thought = tail[-_THOUGHT_SPAN:].encode(errors="replace")
        return len(zlib.compress(thought)) < len(thought) * 0.05
    return False


def _is_prose(text: str) -> bool:
    letters = sum(map(str.isalpha, text))
    spaced = " " in text or not text.isascii()
    marks = sum(map(text.count, '"|{}<>=;\t'))
    marks += text.count(",") // 3  # Rows of values have far more commas than sentences do.
    return spaced and letters > 0.6 * len(text) and marks < 0.02 * len(text)
