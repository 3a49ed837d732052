"""A step's value or error as JSON, and the same again from that."""

import hashlib
import sys
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import msgspec

from ...core.failures import SetupError
from ...core.messages import MAX_FILE_BYTES, json_form
from ...core.shapes import Misfit, shape_of

_SIMPLE = (str, int, bool, type(None))
_encode = msgspec.json.Encoder(enc_hook=json_form).encode
_decode = msgspec.json.Decoder().decode


class StoredValue(NamedTuple):
    """A value as the journal has it."""

    json: str
    kind: str = ""
    """The name of its class, `ANNOTATED`, or nothing if plain JSON gives it back."""


ANNOTATED = "annotated"


class Unstorable(SetupError):
    """A workflow's value would not be the same after a restart. It is in `value`."""

    def __init__(self, what: str, value: object, why: str) -> None:
        super().__init__(
            f"{what} cannot be stored, since {why}: use plain data, a dataclass or a pydantic "
            "model, and annotate its type"
        )
        self.value = value


def store(value: object, annotation: Any, what: str) -> StoredValue:
    """The stored form of a value, once that has been seen to give an equal one back.

    Raises:
        Unstorable: It does not.
    """
    try:
        encoded = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Unstorable(what, value, str(error)) from None
    if len(encoded) > MAX_FILE_BYTES:
        raise Unstorable(what, value, f"it is over {MAX_FILE_BYTES >> 20} MB")
    json = encoded.decode()
    if type(value) in _SIMPLE:
        return StoredValue(json)
    for kind in (ANNOTATED if annotation is not Any else "", "", name_of_class(type(value))):
        with suppress(SetupError):
            back = restore(StoredValue(json, kind), annotation, what)
            if back == value and (kind == ANNOTATED or type(back) is type(value)):
                return StoredValue(json, kind)
    raise Unstorable(what, value, f"its JSON does not give the same {type(value).__name__} back")


def restore(stored: StoredValue, annotation: Any, what: str) -> Any:
    """The value again. Raises `SetupError` if its type is gone, or no longer takes it."""
    data = _decode(stored.json)
    if not stored.kind:
        return data
    kind = annotation if stored.kind == ANNOTATED else _class_named(stored.kind)
    if kind is None:
        raise SetupError(f"{what} was a {stored.kind}, which this program has not imported")
    try:
        return shape_of(kind).read(data)
    except Misfit as misfit:
        raise SetupError(
            f"{what}, as recorded, no longer fits its type ({misfit}): give new fields a default"
        ) from None


def digest(*parts: object) -> str:
    """The same for equal data, in any process. Of what is not data, only the class counts."""
    try:
        encoded = msgspec.json.encode(parts, enc_hook=_comparable, order="deterministic")
    except (TypeError, ValueError):  # Keys that are no text, or text that is not Unicode.
        encoded = ascii([_described(each) for each in parts]).encode()
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()


def _comparable(other: Any) -> object:
    if isinstance(other, partial):
        return [other.func, other.args, other.keywords]
    if hasattr(other, "__fspath__"):
        return str(other)
    with suppress(TypeError):
        return json_form(other)
    return getattr(other, "__name__", type(other).__name__)


def _described(value: object) -> object:
    if isinstance(value, dict):
        return sorted(digest(_described(key), each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return [digest(_described(each)) for each in value]
    return ascii(value) if isinstance(value, str | int | float | None) else type(value).__name__


def name_of_class(kind: type) -> str:
    """What a class is found again by."""
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> type | None:
    """Only among what is loaded: nothing is imported on a journal's word."""
    module, _, path = name.partition(":")
    start = sys.modules.get(module)
    found = reduce(lambda at, part: getattr(at, part, None), path.split("."), start)
    return found if isinstance(found, type) else None
