"""A step's arguments in a few words, for people to read. No replay depends on them.

The rule: a secret that came in the context must not be stored by way of an argument. So a text is
left out if the context holds it, if its name looks secret, or if the context is too large to tell.
"""

import functools
import gc
import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from ...core.secret_names import looks_secret
from ...core.text import clean, one_line
from ...gateway.gateway import Gateway
from ...gateway.secrecy import mask
from .identity import defaults_of

_HIDDEN = "(not stored)"
_CHARACTERS = 200
_MOST_SHOWN = 12
"""Arguments of a step, and fields of an argument."""
_MOST_SEARCHED = 2000
"""Objects in a context."""
_CODE = (type, ModuleType, FunctionType)
_TELLING = 6
"""A shorter text counts as the context's only if it is equal, and not if it is a part."""


class ShownArguments:
    """Words the arguments of one step of the run that has this `gateway`."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def of(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[str, str]:
        """By the names of the function's parameters, or else by their places."""
        names = _parameters(function)
        by_place = {
            names[place] if place < len(names) else str(place + 1): value
            for place, value in enumerate(args)
        }
        given = islice({**by_place, **kwargs}.items(), _MOST_SHOWN)
        return {clean(name): self._with_fields(name, value) for name, value in given}

    def _with_fields(self, name: str, value: Any) -> str:
        fields = list(defaults_of(value.__class__))[:_MOST_SHOWN]
        if looks_secret(name) or not fields:
            return self._brief(name, value)
        inside = [f"{each}={self._brief(each, getattr(value, each, None))}" for each in fields]
        return f"{type(value).__name__}({', '.join(inside)})"

    def _brief(self, name: str, value: object) -> str:
        if looks_secret(name):
            return _HIDDEN
        if isinstance(value, str):
            return _HIDDEN if self._is_private(value) else self._quoted(value)
        if isinstance(value, float | None) or (isinstance(value, int) and abs(value) < 10**30):
            return str(value)
        if isinstance(value, list | tuple | set | dict):
            return f"{type(value).__name__} of {len(value):,}"
        return type(value).__name__

    def _quoted(self, text: str) -> str:
        return repr(one_line(mask(self._gateway, text), _CHARACTERS))

    def _is_private(self, text: str) -> bool:
        if self._private is None:
            return True
        return any(_holds(text, each) or _holds(each, text) for each in self._private)

    @functools.cached_property
    def _private(self) -> list[str] | None:
        """The texts in the context. None if it is too large to search. None of its code is run."""
        found = [self._gateway.context().value]
        seen = set()
        for value in found:
            if id(value) not in seen and not issubclass(type(value), _CODE):
                seen.add(id(value))
                found += gc.get_referents(value)
            if len(found) > _MOST_SEARCHED:
                return None
        return [each for each in found if issubclass(type(each), str)]


def _holds(whole: str, part: str) -> bool:
    return whole == part or (len(part) >= _TELLING and part in whole)


def _parameters(function: Callable[..., Any]) -> Sequence[str]:
    """Those that can be given by place, of a plain function or a method."""
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        return ()
    names = plain.__code__.co_varnames[: plain.__code__.co_argcount]
    return names if plain is function else names[1:]
