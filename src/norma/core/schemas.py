"""Operations on JSON Schemas."""

from collections.abc import Callable
from typing import Any

import msgspec

from .messages import Json

_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLES = ("items", "additionalProperties", "not")

# What every provider's strict mode accepts. Other keywords are enforced when the answer is read.
_STRICT = frozenset(
    {"type", "properties", "required", "items", "anyOf", "enum", "const", "description"}
)
_NUMBER_BYTES = 24


def map_children(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy of a schema with `change` applied to each schema directly inside it."""

    def apply(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    copy = dict(schema)
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            copy[key] = {name: apply(child) for name, child in value.items()}
        elif key in _LISTS and isinstance(value, list):
            copy[key] = [apply(child) for child in value]
        elif key in _SINGLES:
            copy[key] = apply(value)
    return copy


def inline(schema: Json) -> Json:
    """Replace references by what they name. Only recursive types keep their `$defs`."""
    definitions: Json = schema.get("$defs", {})
    kept: Json = {}

    def expand(node: Json, inside: tuple[str, ...]) -> Json:
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in inside:
            if name not in kept:
                kept[name] = {}
                kept[name] = expand(definitions[name], (name,))
            return node
        node = {k: v for k, v in node.items() if k not in ("$defs", "title", "discriminator")}
        if name in definitions:
            del node["$ref"]
            return expand(definitions[name] | node, (*inside, name))
        return map_children(node, lambda child: expand(child, inside))

    root = expand(schema, ())
    return root | {"$defs": kept} if kept else root


def record(properties: dict[str, Json], required: list[str]) -> Json:
    """The schema of an object, with its properties' `$defs` moved up to where `$ref` looks."""
    inner, definitions = hoist(list(properties.values()))
    schema: Json = {"type": "object", "properties": dict(zip(properties, inner, strict=True))}
    return schema | ({"required": required} if required else {}) | definitions


def hoist(schemas: list[Json]) -> tuple[list[Json], Json]:
    """The schemas without their `$defs`, and a fragment that holds all of those."""
    definitions = {k: v for schema in schemas for k, v in schema.get("$defs", {}).items()}
    bare = [{k: v for k, v in schema.items() if k != "$defs"} for schema in schemas]
    return bare, {"$defs": definitions} if definitions else {}


def strict(schema: Json) -> Json | None:
    """The schema as providers' constrained decoding wants it, or None if it has no such form."""
    possible = True

    def tighten(node: Json) -> Json:
        nonlocal possible
        node = map_children(node, tighten)
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if "type" not in node and all(type(v) is str for v in node.get("enum", [None])):
            node["type"] = "string"
        kind = node.get("type")
        if (
            node.keys() & {"$ref", "prefixItems", "allOf"}
            or not node.keys() & {"type", "anyOf", "enum", "const"}
            or (kind == "object" and ("properties" not in node or node.get("additionalProperties")))
            or (kind == "array" and not node.get("items"))
        ):
            possible = False
        node.pop("additionalProperties", None)
        tight = {key: value for key, value in node.items() if key in _STRICT}
        if rest := {key: value for key, value in node.items() if key not in _STRICT}:
            hint = msgspec.json.encode(rest).decode()
            tight["description"] = f"{tight.get('description', '')} {hint}".strip()
        if kind == "object":
            tight |= {"required": list(node.get("properties", ())), "additionalProperties": False}
        return tight

    tight = tighten(schema)
    return tight if possible else None


def max_bytes(schema: Json) -> float:
    """The size of the largest JSON value that fits a schema; infinite if there is none."""
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return max(map(max_bytes, options))
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return max(len(msgspec.json.encode(value)) for value in values)
    match schema:
        case {"type": "null" | "boolean" | "integer" | "number"}:
            return _NUMBER_BYTES
        case {"type": "string", "maxLength": int(length)}:
            return 2 + 4 * length
        case {"type": "array", "maxItems": int(count), "items": dict(item)} if count:
            return 2 + count * (max_bytes(item) + 2)
        case {"type": "object", "properties": dict(fields)}:
            return 2 + sum(len(name) + 10 + max_bytes(field) for name, field in fields.items())
    return float("inf")
