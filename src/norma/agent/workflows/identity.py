"""What a step's function and arguments are known by, in any process and after harmless changes."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import msgspec

from ...core.messages import json_form

SIMPLE = (str, int, bool, type(None))
_REQUIRED = object()


def digest(*parts: object) -> str:
    """The same for equal data, in any process. Of what is not data, only the class counts."""
    try:
        encoded = msgspec.json.encode(
            without_defaults(parts), enc_hook=_comparable, order="deterministic"
        )
    except (TypeError, ValueError):  # Keys that are no text, or text that is not Unicode.
        encoded = ascii([_described(each) for each in parts]).encode()
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()


def without_defaults(value: Any) -> Any:
    """Each record becomes its fields that are not at their default, so a type can gain one."""
    if type(value) in SIMPLE:
        return value
    if isinstance(value, list | tuple):
        return [without_defaults(each) for each in value]
    if isinstance(value, dict):
        return {key: without_defaults(each) for key, each in value.items()}
    defaults = defaults_of(value.__class__)
    if not defaults:
        return value
    fields = {name: getattr(value, name, None) for name in defaults}
    fields |= getattr(value, "__pydantic_extra__", None) or {}
    return {
        name: without_defaults(each)
        for name, each in fields.items()
        if (each == defaults.get(name, _REQUIRED)) is not True
    }


@lru_cache(maxsize=1024)
def defaults_of(kind: Any) -> dict[str, object]:
    """By field. Nothing, if it is not a record."""
    fields: dict[str, Any] = {}
    if dataclasses.is_dataclass(kind):
        fields = {each.name: each for each in dataclasses.fields(kind)}
    elif issubclass(kind, msgspec.Struct):
        fields = {each.name: each for each in msgspec.structs.fields(kind)}
    elif hasattr(kind, "model_dump"):
        fields = getattr(kind, "model_fields", {})
    return {name: _default_of(each) for name, each in fields.items()}


def _default_of(field: Any) -> object:
    """Only a factory of empty containers is called: another may count, or give the time."""
    factory = field.default_factory
    return factory() if factory in (list, dict, set, tuple, frozenset) else field.default


def _comparable(other: Any) -> object:
    if isinstance(other, partial):
        return without_defaults([other.func, other.args, other.keywords])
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


def words_of_lambda(function: Callable[..., Any]) -> list[str]:
    """The names and texts in it, since it has no name of its own. For a `def` there are none."""
    if getattr(function, "__name__", "") != "<lambda>":
        return []
    code = function.__code__
    return sorted({*code.co_freevars, *_words_in(code)})


def _words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType):
            yield from _words_in(constant)
