"""Putting an MCP server's question to the user: a form, or an address to visit.

The user is shown who asks, and anything but `y` declines. Each field is checked as it is given, and
a blank takes its default. The call's timeout of five minutes runs meanwhile.
"""

import json
from typing import Any

from rich.console import Group

from ...core.messages import Json
from ...core.shapes import Misfit, shape_of_schema
from ...core.text import one_line
from ...protocols.mcp import Elicitation
from . import dialogs
from .calls import Barred
from .faces import Face
from .paint import Indented, text

_TRUTHS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


async def fill_in(face: Face, asked: Elicitation) -> Json | None:
    """None declines. A yes comes first, so that no line meant for the model goes to a server."""
    words = "\n".join(filter(None, [asked.message, asked.url]))
    title = text(f"The MCP server {asked.server} asks", "bold magenta")
    face.show(Group(title, Barred(text(words))))
    schema = asked.schema or {}
    fields = schema.get("properties", {})
    question = "Will you open that address?" if asked.url else "Answer it?" if fields else "Agree?"
    if not await dialogs.confirm(face, question):
        return None
    form: Json = {}
    for name, field in fields.items():
        needed = name in schema.get("required", ()) and "default" not in field
        if (answer := await _field(face, name, field, needed)) is None:
            return None
        form |= answer
    return form


async def _field(face: Face, name: str, field: Json, needed: bool) -> Json | None:
    """Empty if it was left blank, and None if the user backed out."""
    shape, options = shape_of_schema(field), _options(field.get("items", field))
    if about := field.get("description"):
        face.show(Indented(text(str(about), "dim")))
    if options:
        face.show(dialogs.numbered([text(label) for label, _ in options]))
    hints = {"boolean": "y or n", "array": "numbers, with commas"}
    hint = hints.get(field.get("type", ""), "a number" if options else "")
    blank = "" if needed else f"Enter for {field.get('default', 'none')}"
    label = one_line(str(field.get("title") or name))
    question = f"{label}:  {one_line('; '.join(filter(None, [hint, blank])))}".rstrip()
    while (answer := await face.ask(question)) is not None:
        if not answer and not needed:
            return {}
        try:
            if answer:
                return {name: shape.read(_value(answer, field.get("type"), options))}
            problem = "The server needs this one."
        except Misfit as misfit:
            problem = str(misfit)
        face.show(Indented(text(problem, "red")))
        if not face.attended:
            break
    return None


def _options(field: Json) -> list[tuple[str, Any]]:
    """Each choice's label and value."""
    if titled := field.get("oneOf") or field.get("anyOf"):
        return [(str(each.get("title") or each.get("const")), each.get("const")) for each in titled]
    values = field.get("enum", ())
    return list(zip(map(str, field.get("enumNames") or values), values, strict=False))


def _value(answer: str, kind: object, options: list[tuple[str, Any]]) -> Any:
    """What cannot be read stays text, for the schema to refuse."""
    if kind == "array":
        return [_value(each.strip(), "string", options) for each in answer.split(",")]
    if options:
        named = {label.lower(): value for label, value in options}
        named |= {str(number): value for number, (_, value) in enumerate(options, 1)}
        return named.get(answer.lower(), answer)
    if kind == "boolean":
        return _TRUTHS.get(answer.lower(), answer)
    try:
        return json.loads(answer, parse_constant=str) if kind in ("number", "integer") else answer
    except ValueError:
        return answer
