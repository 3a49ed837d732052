"""The JSON messages that other programs send."""

import json
from typing import Any

import msgspec

from ..core.messages import Json
from ..core.text import clean_json

MAX_MESSAGE_BYTES = 64 << 20

_decoder = msgspec.json.Decoder()


def read_object(data: bytes) -> Json:
    """Raises `ValueError`, which says what it is instead."""
    try:
        value = _read(data)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except ValueError:
        raise ValueError("not JSON") from None
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value


def error_reply(id: int | str | None, code: int, why: str) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": why}}


def _read(data: bytes) -> Any:
    try:
        return _decoder.decode(data)
    except ValueError:  # JavaScript programs send half an emoji where they have cut a text.
        return clean_json(json.loads(data))
