"""A step's value as JSON, and the same again from that."""

import sys
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import msgspec

from ...core.failures import SetupError
from ...core.messages import MAX_FILE_BYTES, json_form
from ...core.shapes import Misfit, shape_of
from .identity import SIMPLE

_encode = msgspec.json.Encoder(enc_hook=json_form).encode
_decode = msgspec.json.Decoder().decode


class StoredValue(NamedTuple):
    """A value as the journal has it."""

    json: str
    kind: str = ""
    """The name of its class, `ANNOTATED`, or nothing if plain JSON gives it back."""


ANNOTATED = "annotated"
_USE_DATA = "use plain data, a dataclass or a pydantic model, and annotate its type"


class Unstorable(SetupError):
    """A workflow's value would not be the same after a restart. It is in `value`."""

    def __init__(self, what: str, value: object, why: str, way_out: str = _USE_DATA) -> None:
        super().__init__(f"{what} cannot be stored, since {why}: {way_out}")
        self.value = value


def store(value: object, annotation: Any, what: str) -> StoredValue:
    """The stored form of a value. Raises `Unstorable` unless that gives an equal one back."""
    return round_trip(value, annotation, what)[1]


def round_trip(value: object, annotation: Any, what: str) -> tuple[Any, StoredValue]:
    """The value as a replay will give it, and its stored form. It raises as `store` does."""
    try:
        encoded = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Unstorable(what, value, str(error)) from None
    if len(encoded) > MAX_FILE_BYTES:
        raise Unstorable(what, value, f"it is over {MAX_FILE_BYTES >> 20} MB")
    json = encoded.decode()
    if type(value) in SIMPLE:
        return value, StoredValue(json)
    for kind in (ANNOTATED if annotation is not Any else "", "", name_of_class(type(value))):
        with suppress(SetupError):
            back = restore(StoredValue(json, kind), annotation, what)
            if back == value and (kind == ANNOTATED or type(back) is type(value)):
                return back, StoredValue(json, kind)
    raise Unstorable(what, value, f"its JSON does not give the same {_odd_class(value)} back")


def _odd_class(value: Any) -> str:
    """Of the first thing in it that is not plain data."""
    if type(value) not in (list, dict):
        return type(value).__name__
    for each in value.values() if type(value) is dict else value:
        if type(each) not in SIMPLE and _decode(_encode(each)) != each:
            return f"{_odd_class(each)} in a {type(value).__name__}"
    return type(value).__name__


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


def name_of_class(kind: type) -> str:
    """What a class is found again by."""
    return f"{kind.__module__}:{kind.__qualname__}"


def _class_named(name: str) -> type | None:
    """Only among what is loaded: nothing is imported on a journal's word."""
    module, _, path = name.partition(":")
    start = sys.modules.get(module)
    found = reduce(lambda at, part: getattr(at, part, None), path.split("."), start)
    return found if isinstance(found, type) else None
