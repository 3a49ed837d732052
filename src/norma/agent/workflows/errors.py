"""A step's error as JSON, and an error of the same class again from that."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from .values import name_of_class

_PLAIN = (str, int, float, bool, type(None))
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
            return safe(value) if isinstance(value, str) else value

        is_plain = all(type(each) in _PLAIN for each in error.args)
        stored = cls(
            classes=[name_of_class(each) for each in type(error).__mro__],
            message=safe(str(error)),
            args=list(map(kept, error.args if is_plain else [str(error)])),
            fields={name: kept(each) for name, each in vars(error).items() if type(each) in _PLAIN},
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
        str(error)  # This may need what was not stored.
        return error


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
