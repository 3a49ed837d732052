"""What a call was given: its arguments, and for a file tool, the diff that they come to."""

import json
from collections.abc import Sequence
from typing import Any

from ..core.changes import Change, Content
from ..core.failures import ToolError
from ..core.messages import Json
from ..core.text import keep_ends
from ..tools.files import diff
from ..tools.files.document import Document, is_binary, readable
from ..tools.files.undo import digest
from .markup import Html, h

_KINDS = {"+": "new", "-": "gone", " ": "same", "⋮": "gap"}


def arguments(name: str, input: Json, changes: Sequence[Change], most: int) -> Html:
    """Every argument is shown, in the diff or by its name. `most` bounds each, in characters.

    None is drawn as Markdown, which leaves some text out.
    """
    rest, shown = dict(input), []
    if edits := _edits(name, input):
        whole = _in_file(name, edits, changes)
        shown = [_diff(*whole, most, numbered=True)] if whole else _apart(edits, most)
        for key in ("content", "old_string", "new_string") if "edits" not in rest else ("edits",):
            rest.pop(key, None)
    listed = [(h("dt", key), h("dd", keep_ends(_text(rest[key]), most))) for key in rest]
    return h("div.arguments", bool(listed) and h("dl", listed), shown)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _edits(name: str, input: Json) -> list[tuple[str, str, bool]]:
    """None at all, unless the input is just what the file tool of this name takes."""
    keys: set[str] = set(input) - {"file_path"}
    if name == "Write" and keys == {"content"} and isinstance(input["content"], str):
        return [("", input["content"], False)]
    if name == "Edit":
        given: Any = [{key: input[key] for key in keys}]
    else:
        given = input["edits"] if name == "MultiEdit" and keys == {"edits"} else None
    edits = []
    for each in given if isinstance(given, list) else ():
        match each:
            case {"old_string": str(old), "new_string": str(new), **rest} if diff.lines(
                old
            ) != diff.lines(new) and rest.keys() <= {"replace_all"}:
                edits.append((old, new, bool(rest.get("replace_all"))))
            case _:
                return []
    return edits


def _in_file(
    name: str, edits: list[tuple[str, str, bool]], changes: Sequence[Change]
) -> tuple[str, str] | None:
    """The file before and after, if making the edits again gives just what was written."""
    if not changes or is_binary(data := (changes[-1].before or Content("file", 0)).data):
        return None
    try:
        before = after = Document.decode(data)
        for old, new, everywhere in edits:
            after = (
                after.overwritten(new) if name == "Write" else after.edited(old, new, everywhere)[0]
            )
    except ToolError:
        return None
    same = digest(Content("file", 0, after.encode())) == changes[-1].after
    return (readable(before.text), readable(after.text)) if same else None


def _apart(edits: list[tuple[str, str, bool]], most: int) -> list[Html]:
    shown = []
    for old, new, everywhere in edits:
        shown += [h("p.note", "Wherever it occurs:")] * everywhere
        shown.append(_diff(old, new, most, numbered=False))
    return shown


def _diff(before: str, after: str, most: int, *, numbered: bool) -> Html:
    rows = []
    for sign, number, text in diff.rows(before, after):
        kind, line = _KINDS[sign], "⋯" if sign == "⋮" else text
        if most <= 0:
            rows.append(h("div.gap", h("i"), "more is left out"))
            break
        label = h("i", number if numbered and number else None)
        rows.append(h("div", label, h("span", keep_ends(line, max(most, 200))), kind=kind))
        most -= len(line) + 10
    return h("div.diff", rows)
