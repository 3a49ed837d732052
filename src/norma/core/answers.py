"""The shape that a run's answer must have, and reading one out of a reply."""

import re
from dataclasses import dataclass
from typing import Any

import msgspec

from . import schemas
from .messages import Json
from .shapes import Misfit, Shape, shape_of, shape_of_schema

_KEY = "answer"
_FENCE = re.compile(r"^[ \t]*```[ \t]*(?:json)?[ \t]*\r?$", re.MULTILINE | re.IGNORECASE)
_THOUGHTS = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


@dataclass(frozen=True)
class Answer:
    shape: Shape

    @classmethod
    def of(cls, output: Any) -> "Answer":
        """From a Python type, or from a JSON Schema."""
        return cls(shape_of_schema(output) if isinstance(output, dict) else shape_of(output))

    @property
    def _wrapped(self) -> bool:
        return self.shape.schema.get("type") != "object"

    @property
    def schema(self) -> Json:
        """Providers want an object at the top, so anything else goes inside one."""
        schema = self.shape.schema
        return schemas.record({_KEY: schema}, [_KEY]) if self._wrapped else schema

    def read(self, text: str) -> Any:
        """The value that a reply holds. Raises `Misfit`."""
        value = _find_json(text)
        if self._wrapped and isinstance(value, dict) and value.keys() == {_KEY}:
            value = value[_KEY]
        return self.shape.read(value)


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
