"""The JSON messages that other programs send."""

import json
import re
from typing import Any

import msgspec

from ..core.messages import Json
from ..core.text import clean_json

MAX_MESSAGE_BYTES = 64 << 20
MAX_VALUES = 2_000_000
"""Once parsed, a value of two bytes can take a hundred."""

_decoder = msgspec.json.Decoder()
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[}\]])', re.S)


class TooMuch(ValueError):
    """It may be JSON, but is past a limit."""


def read_object(data: bytes) -> Json:
    """Parse a JSON object, within the limits.

    Raises `ValueError`, which says what it is instead.
    """
    limit_values(data)
    try:
        value = _read(data)
    except RecursionError:
        raise TooMuch("nested too deeply") from None
    except ValueError:
        raise ValueError("not JSON") from None
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value


def limit_values(data: bytes) -> None:
    """Raises `TooMuch`. Each value but the first comes after a comma or a bracket."""

    def are_many(text: bytes) -> bool:
        return len(text) > 2 * MAX_VALUES and sum(map(text.count, b",[{")) > MAX_VALUES

    if are_many(data):
        pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * MAX_VALUES)
        if are_many(b'""'.join(pieces[::2])):  # Those are the ones outside strings.
            raise TooMuch(f"made of over {MAX_VALUES:,} values")


def plain_json(text: str) -> str:
    """The text with spaces for the comments and trailing commas that editors allow in a config."""
    text = _COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    return _LAST_COMMA.sub(lambda found: found[1] or " ", text)


def as_object(value: Any) -> Json:
    """The value if it is a JSON object, and else an empty one."""
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    """The objects in a JSON array. Any other value has none."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def error_reply(id: int | str | None, code: int, why: str) -> Json:
    """The JSON-RPC error response to the request with this id."""
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": why}}


def _read(data: bytes) -> Any:
    try:
        return _decoder.decode(data)
    except ValueError:  # JavaScript programs send half an emoji where they have cut a text.
        return clean_json(json.loads(data))
