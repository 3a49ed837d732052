"""What an ACP agent's messages mean in Norma's terms."""

import re
import shlex
from typing import Any

import msgspec

from ...core.messages import Json, Usage
from ...core.text import keep_ends
from ...permissions import Touches
from ...tools.definition import MAX_OUTPUT
from ..messages import as_object, as_objects

UNCLEAR = "Unclear"
"""The name of a call that does not say what it would touch."""

_NAMES = {
    "read": "Read",
    "search": "Grep",
    "edit": "Edit",
    "delete": "Delete",
    "move": "Move",
    "execute": "Bash",
    "fetch": "WebFetch",
}
_PATH_KEYS = (
    "file_path",
    "filePath",
    "filepath",
    "path",
    "absolute_path",
    "dir_path",
    "notebook_path",
    "source",
    "destination",
    "old_path",
    "new_path",
    "movePath",
)
_GEMINI_REMARK = re.compile(
    r"\[(?:in|current working directory) ([^\]]+)\](?: \([^\]]*\))?(?: \[background\])?"
)
_FOLDER_KEYS = ("cwd", "workdir", "dir_path", "directory")


def text_of(content: Any) -> str:
    """The text of a content block, or "" if it has none."""
    text = as_object(content).get("text")
    return text if isinstance(text, str) else ""


def input_of(call: Json) -> Json:
    """Its raw input, or else what it shows of itself."""
    shown = {"title": call.get("title"), "paths": _paths(call)}
    return as_object(call.get("rawInput")) or {key: each for key, each in shown.items() if each}


def output_of(call: Json) -> str:
    """A call's result as text of limited length: its content, or else its raw output."""
    texts = [
        f"Changed {each.get('path')}."
        if each.get("type") == "diff"
        else text_of(each.get("content"))
        for each in as_objects(call.get("content"))
    ]
    raw = call.get("rawOutput") or ""
    raw = raw if isinstance(raw, str) else msgspec.json.encode(raw).decode()
    return keep_ends("\n".join(filter(None, texts)) or raw, MAX_OUTPUT) or "(no output)"


def name_of(call: Json) -> str:
    """That of the built-in tool that does the same, so that the same rules apply."""
    return _NAMES.get(str(call.get("kind")), "Other")


def touches_of(call: Json, root: str) -> Touches | None:
    """None if the call does not say."""
    given, paths = as_object(call.get("rawInput")), tuple(_paths(call))
    match call.get("kind"), given:
        case "read" | "search", _ if paths:
            return Touches(reads=paths)
        case "edit" | "delete" | "move", _ if paths:
            return Touches(writes=paths)
        case "fetch", {"url": str(url)}:
            return Touches(url=url)
        case "execute", {"command": str() | list() as line} | {"cmd": str() | list() as line}:
            line = line if isinstance(line, str) else shlex.join(map(str, line))
            for key in _FOLDER_KEYS:
                if isinstance(folder := given.get(key), str) and folder not in ("", ".", root):
                    line = f"cd {shlex.quote(folder)} && {line}"
            return Touches(command=line)
    return None


def as_from_gemini(call: Json) -> Json:
    """Gemini CLI gives no input. A command is its call's title, with the folder in a remark."""
    remarks = [text_of(each.get("content")) for each in as_objects(call.get("content"))]
    found = _GEMINI_REMARK.fullmatch("".join(remarks))
    if not found or call.get("kind") != "execute" or call.get("rawInput"):
        return call
    return call | {"rawInput": {"command": call.get("title"), "cwd": found[1]}}


def _paths(call: Json) -> list[str]:
    given = as_object(call.get("rawInput"))
    shown = as_objects(call.get("locations")) + as_objects(call.get("content"))
    paths = [each.get("path") for each in shown]
    paths += [
        each.get(key) for each in (given, *as_objects(given.get("files"))) for key in _PATH_KEYS
    ]
    paths += as_object(given.get("changes"))
    return list(dict.fromkeys(path for path in paths if isinstance(path, str) and path))


def usage_of(response: Json) -> Usage | None:
    """The tokens that a prompt's response reports, or None if it reports no usage."""
    usage = as_object(response.get("usage") or as_object(response.get("_meta")).get("usage"))

    def count(kind: str) -> int:
        value = usage.get(f"{kind}Tokens")
        return value if type(value) is int and value > 0 else 0

    if not usage:
        return None
    return Usage(
        count("input"),
        count("output"),
        count("cachedRead"),
        count("cachedWrite"),
        reasoning=count("thought"),
    )


def plan_of(update: Json) -> str:
    """An agent's plan as text, with a line for each entry and its status."""
    entries = as_objects(update.get("entries"))
    return "\n".join(f"[{each.get('status')}] {each.get('content')}" for each in entries)
