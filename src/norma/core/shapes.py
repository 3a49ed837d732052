"""A Python type, as a schema to show a model and as a check of the JSON that it sends back."""

import re
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from . import schemas
from .failures import SetupError
from .messages import Json
from .text import choices

_MSGSPEC_PATH = re.compile(r"(.*) - at `\$(.*)`", re.DOTALL)
_MAX_PROBLEMS = 5


class Misfit(ValueError):
    """A value does not fit its shape, at a path such as `.edits[2].old_string`."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{path.removeprefix('.')}: {problem}" if path else problem)
        self.problem, self.path = problem, path


@dataclass(frozen=True)
class Shape:
    schema: Json
    read: Callable[[Any], Any]
    """From a JSON value to the Python one. Raises `Misfit`."""


def shape_of(kind: Any) -> Shape:
    """The shape of a dataclass, TypedDict, msgspec or pydantic type, or of what they may hold."""
    if not _has_pydantic_rules(kind, set()):
        try:
            return Shape(schemas.inline(msgspec.json.schema(kind)), partial(_read_msgspec, kind))
        except TypeError:
            pass  # Such as a Path, or a union of several records.
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return _union(typing.get_args(kind)) if is_union else _pydantic(kind)


def shape_of_schema(schema: Json) -> Shape:
    """The shape of a JSON Schema that came from elsewhere. Values stay plain JSON."""
    import jsonschema_rs

    def no_fetching(uri: str) -> Any:
        raise ValueError(f"references to other documents, such as {uri}, are not followed")

    try:
        validator = jsonschema_rs.validator_for(schema, retriever=no_fetching)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise SetupError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def read(value: Any) -> Any:
        for error in validator.iter_errors(value):
            raise Misfit(error.message, _path(error.instance_path))
        return value

    return Shape(schema, read)


def _has_pydantic_rules(kind: Any, seen: set[type]) -> bool:
    """Whether msgspec would pass over a constraint or validator in this type without a word."""
    if type(kind).__module__.startswith(("pydantic", "annotated_types")):
        return True
    inner = typing.get_args(kind)
    if isinstance(kind, type) and kind not in seen and getattr(kind, "__annotations__", None):
        seen.add(kind)
        if hasattr(kind, "__pydantic_validator__"):
            return True
        try:
            inner = tuple(typing.get_type_hints(kind, include_extras=True).values())
        except NameError as error:
            raise SetupError(f"cannot read the fields of {kind.__name__}: {error}") from None
    return any(_has_pydantic_rules(part, seen) for part in inner)


def _read_msgspec(kind: Any, value: Any) -> Any:
    try:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError:
            return msgspec.convert(_whole_numbers(value), kind)
    except msgspec.ValidationError as error:
        located = _MSGSPEC_PATH.fullmatch(str(error))
        raise (Misfit(*located.groups()) if located else Misfit(str(error))) from None
    except AssertionError as error:  # From a `__post_init__`; pydantic takes it the same way.
        raise Misfit(str(error) or "it fails an assertion of its type") from None


def _whole_numbers(value: Any) -> Any:
    """JSON Schema counts 42.0 as an integer, and msgspec does not."""
    match value:
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_whole_numbers(item) for item in value]
        case dict():
            return {key: _whole_numbers(item) for key, item in value.items()}
    return value


def _pydantic(kind: Any) -> Shape:
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(kind)
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        raise SetupError(
            f"{kind!r} has no JSON form: use a dataclass, a TypedDict, a msgspec or pydantic "
            "type, or plain values"
        ) from error

    def read(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            first, *more = error.errors()[:_MAX_PROBLEMS]
            others = "".join(f"; {Misfit(each['msg'], _path(each['loc']))}" for each in more)
            raise Misfit(first["msg"] + others, _path(first["loc"])) from None

    return Shape(schemas.inline(schema), read)


def _path(steps: typing.Iterable[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


def _union(kinds: tuple[Any, ...]) -> Shape:
    """Records may look alike, so each gets a tag that names it. A clear case needs no tag."""
    members = [(getattr(kind, "__name__", str(kind)), shape_of(kind)) for kind in kinds]
    records = {name: shape for name, shape in members if "properties" in shape.schema}
    if len(records) < 2:
        records = {}
    tag = "type"
    while any(tag in shape.schema["properties"] for shape in records.values()):
        tag += "_"

    def tagged(name: str, schema: Json) -> Json:
        if name not in records:
            return schema
        return schema | {
            "properties": {tag: {"type": "string", "enum": [name]}, **schema["properties"]},
            "required": [tag, *schema.get("required", ())],
        }

    def read(value: Any) -> Any:
        if not (records and isinstance(value, dict) and tag in value):
            return _read_untagged(members, value, tag)
        if (name := str(value[tag])) not in records:
            raise Misfit(f"unknown {tag} {name!r}: {choices(name, records)}", f".{tag}")
        return records[name].read({key: item for key, item in value.items() if key != tag})

    options, definitions = schemas.hoist([tagged(name, shape.schema) for name, shape in members])
    return Shape({"anyOf": options} | definitions, read)


def _read_untagged(members: list[tuple[str, Shape]], value: Any, tag: str) -> Any:
    fits, problems = [], []
    for name, shape in members:
        try:
            fits.append((name, shape.schema.get("properties", {}), shape.read(value)))
        except Misfit as misfit:
            problems.append(f"as {name}, {misfit}")
    if not fits:
        raise Misfit("; ".join(problems))
    if len(fits) > 1 and isinstance(value, dict):
        exact = [fit for fit in fits if value.keys() <= fit[1].keys()]
        if len(exact) != 1:
            names = " or ".join(name for name, _, _ in fits)
            raise Misfit(f'this could be {names}: say which in "{tag}"')
        fits = exact
    return fits[0][2]
