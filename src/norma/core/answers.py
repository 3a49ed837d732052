"""The shape that a run's answer must have, and reading one out of a reply."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import msgspec

from . import schemas
from .failures import SetupError
from .messages import Json
from .shapes import Misfit, Shape, shape_of, shape_of_schema

_KEY = "answer"
_FENCE = re.compile(r"^[ \t]*```[ \t]*(?:json)?[ \t]*\r?$", re.MULTILINE | re.IGNORECASE)
_THOUGHTS = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_REMEMBERED = 1000

_made: dict[str, "Answer"] = {}


@dataclass(frozen=True)
class Answer:
    """The type that a run was given as `output=`, as a shape that its last reply must fit."""

    shape: Shape
    name: str = ""
    """Of its Python type, if it has one."""

    @classmethod
    def of(cls, output: Any) -> "Answer":
        """From a Python type, or from a JSON Schema."""
        if isinstance(output, dict):
            return cls(shape_of_schema(output))
        named = isinstance(output, type)
        name = f"{output.__module__}:{output.__qualname__}" if named else repr(output)
        answer = _made[name] = cls(shape_of(output), name)
        if len(_made) > _REMEMBERED:
            _made.pop(next(iter(_made)), None)
        return answer

    @classmethod
    def recorded(cls, schema: Json, name: str) -> "Answer":
        """The type that a run was given, if this process has it. If not, plain JSON."""
        module, _, path = name.partition(":")
        found = reduce(
            lambda at, part: getattr(at, part, None), path.split("."), sys.modules.get(module)
        )
        with suppress(SetupError):
            answer = cls.of(found) if isinstance(found, type) else _made.get(name)
            if answer is not None and schemas.outline(answer.shape.schema) == schemas.outline(
                schema
            ):
                return answer
        return cls(shape_of_schema(schema), name)

    @property
    def _wrapped(self) -> bool:
        return self.shape.schema.get("type") != "object"

    @property
    def schema(self) -> Json:
        """Providers want an object at the top, so anything else goes inside one."""
        schema = self.shape.schema
        return schemas.wrapped(schema, _KEY) if self._wrapped else schema

    def read(self, text: str) -> Any:
        """The value that a reply holds. Raises `Misfit`."""
        return self.shape.read(self.unwrapped(_find_json(text)))

    def unwrapped(self, value: Any) -> Any:
        """The answer in a reply's JSON, out of any object that `schema` put around it."""
        if self._wrapped and isinstance(value, dict) and value.keys() == {_KEY}:
            return value[_KEY]
        return value


def _find_json(text: str) -> Any:
    """The reply's one JSON value: all of it, its only code block, or the object that ends it.

    Nothing is mended, and nothing is picked from several candidates: that would be a guess.
    """
    text = _THOUGHTS.sub("", text).strip()
    candidates = [text]
    if len(fenced := _FENCE.split(text)) == 3:
        candidates.append(fenced[1])
    elif (start := text.find("{")) > 0 and "[" not in text[:start]:
        candidates.append(text[start:])
    problem = ""
    for candidate in candidates:
        try:
            return msgspec.json.decode(candidate)
        except (msgspec.DecodeError, RecursionError) as error:
            problem = str(error)
    raise Misfit(f"it is not one JSON value ({problem})")
