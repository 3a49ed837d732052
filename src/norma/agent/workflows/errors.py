"""A step's error as JSON, and an error of the same class again from that."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from .values import name_of_class

_PLAIN = (str, int, float, bool, type(None))
_OS_FIELDS = ("errno", "strerror", "filename", "filename2")
_DEEPEST = 8
_PYDANTIC = "pydantic_core._pydantic_core:ValidationError"


class StoredError(msgspec.Struct, omit_defaults=True):
    """An exception, as far as that is plain data."""

    classes: list[str]
    """Its own first, and then those that it inherits from."""
    message: str
    args: list[Any]
    fields: dict[str, Any]
    inner: list["StoredError"] = []
    """A group's."""

    @classmethod
    def of(cls, error: BaseException, safe: Callable[[str], str]) -> "StoredError":
        """From the exception. Each text in it passes through `safe`."""

        def kept(value: Any) -> Any:
            if isinstance(value, list):
                return [kept(each) for each in value]
            if isinstance(value, dict):
                return {key: kept(each) for key, each in value.items()}
            return safe(value) if isinstance(value, str) else value

        args = list(error.args)
        fields = dict(vars(error))
        if isinstance(error, OSError):
            fields |= {name: getattr(error, name) for name in _OS_FIELDS if getattr(error, name)}
        stored = cls(
            classes=[name_of_class(each) for each in type(error).__mro__],
            message=safe(str(error)),
            args=kept(args if _is_plain(args) else [str(error)]),
            fields={name: kept(each) for name, each in fields.items() if _is_plain(each)},
        )
        if isinstance(error, BaseExceptionGroup):
            stored.args = [safe(error.message)]
            stored.inner = [cls.of(each, safe) for each in error.exceptions]
        elif stored.classes[0] == _PYDANTIC:
            invalid: Any = error
            problems = [[each["type"], each["loc"], safe(each["msg"])] for each in invalid.errors()]
            stored.args = [invalid.title, problems]
        return stored

    def rebuilt(self) -> Exception:
        """An exception of the same class, or else of the nearest that can be made here."""
        for kind in map(_error_class, self.classes):
            with suppress(Exception):
                if kind is not None:
                    return self._made_as(kind)
        return Exception(self.message)

    def _made_as(self, kind: Any) -> Exception:
        if name_of_class(kind) == _PYDANTIC:
            return _validation_error(kind, *self.args)
        args = [*self.args, [each.rebuilt() for each in self.inner]] if self.inner else self.args
        error: Exception = kind.__new__(kind, *args)  # Its `__init__` may want anything.
        error.args = tuple(args)
        vars(error).update(self.fields)
        if isinstance(error, OSError):
            for name in vars(error).keys() & _OS_FIELDS:
                setattr(error, name, vars(error).pop(name))
        str(error)  # This may need what was not stored.
        return error


def _is_plain(value: Any, depth: int = 0) -> bool:
    if depth < _DEEPEST and type(value) is list:
        return all(_is_plain(each, depth + 1) for each in value)
    if depth < _DEEPEST and type(value) is dict:
        return all(type(key) is str and _is_plain(value[key], depth + 1) for key in value)
    return type(value) in _PLAIN


def _validation_error(kind: Any, title: str, problems: list[Any]) -> Exception:
    custom = sys.modules["pydantic_core"].PydanticCustomError
    lines = [
        {"type": custom(type, said), "loc": tuple(at), "input": None} for type, at, said in problems
    ]
    error: Exception = kind.from_exception_data(title, lines)
    return error


def _error_class(name: str) -> type[Exception] | None:
    """Among all that are defined, so that one inside a function is found too: its latest."""
    found = None
    known: list[type[Exception]] = [Exception]
    for each in known:
        if each.__qualname__ == name.partition(":")[2] and name_of_class(each) == name:
            found = each
        known += type.__subclasses__(each)
    return found
