"""Calls that a chat template left in the reply's text, as markup."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from ..core.messages import Json

_OPENERS = ("<tool_call>", "<function=")
_MARKS = re.compile(r"^[ \t]*(?:```|~~~)|`[^`\n]+`|<tool_call>|<function=", re.I | re.M)
_CLOSERS = {
    "<tool_call>": re.compile(r"</tool_call>", re.I),
    "<function=": re.compile(r"</function>", re.I),
}
_FUNCTION = re.compile(r"<function=([^<>]{1,200})>(.*)</function>", re.I | re.S)
_PARAMETER = re.compile(r"\s*<parameter=([^<>]{1,200})>(.*?)</parameter>\s*", re.I | re.S)


def safe_length(text: str) -> int:
    """How much of a growing text can be shown, because it cannot be the start of a call."""
    at = text.find("<")
    while at >= 0:
        start = text[at : at + 11].lower()
        if start.startswith(_OPENERS) or any(opener.startswith(start) for opener in _OPENERS):
            return at
        at = text.find("<", at + 1)
    return len(text)


def recover(text: str, schemas: Mapping[str, Json]) -> tuple[str, list[tuple[str, str]]]:
    """The text without the calls, and each call's name and JSON arguments.

    Only calls of offered tools count, and none inside code. What does not parse stays as text.
    """
    kept, calls, done = [], [], 0
    for start, end in _candidates(text):
        if (call := _parse(text[start:end], schemas)) is not None:
            kept.append(text[done:start])
            calls.append(call)
            done = end
    return "".join([*kept, text[done:]]), calls


def _candidates(text: str) -> Iterator[tuple[int, int]]:
    at, fenced, closers = 0, False, dict(_CLOSERS)
    while mark := _MARKS.search(text, at):
        at, opener = mark.end(), mark[0].lower()
        if opener.strip() in ("```", "~~~"):
            fenced = not fenced
        elif not fenced and opener in closers:
            if closed := closers[opener].search(text, at):
                at = closed.end()
                yield mark.start(), at
            else:
                del closers[opener]  # Searching again for each opener would take quadratic time.


def _parse(markup: str, schemas: Mapping[str, Json]) -> tuple[str, str] | None:
    if markup[1] in "tT":
        markup = markup[len("<tool_call>") : -len("</tool_call>")].strip()
    if function := _FUNCTION.fullmatch(markup):
        name, body = function[1].strip(), function[2].strip()
        properties = schemas.get(name, {}).get("properties", {})
        arguments: Any = {}
        at = 0
        while parameter := _PARAMETER.match(body, at):
            key, at = parameter[1].strip(), parameter.end()
            arguments[key] = _typed(parameter[2], properties.get(key))
        if at < len(body):
            return None
    elif isinstance(call := _json_or_text(markup), dict):
        name, arguments = call.get("name"), call.get("arguments", call.get("parameters"))
    else:
        return None
    if not isinstance(name, str) or name not in schemas:
        return None
    return name, arguments if isinstance(arguments, str) else msgspec.json.encode(
        arguments
    ).decode()


def _typed(value: str, schema: Any) -> Any:
    """Templates put a value on lines of its own. The indentation of its first line is its own."""
    options = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    if any(isinstance(each, dict) and "string" in each.get("type", ()) for each in options):
        return value.removeprefix("\n").removesuffix("\n") if "\n" in value else value.strip()
    return _json_or_text(value.strip())


def _json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text
