"""What a call would do, shown whole: a diff, a command, a plan or its arguments."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from ...core.failures import ToolError
from ...core.messages import Json
from ...gateway.hosts import NETWORK
from ...tools.files import diff
from ...tools.files.diff import DiffRow
from ...tools.files.document import Document, is_binary, readable
from ...tools.files.read import MAX_EDIT_BYTES
from ...tools.paths import locate, open_regular
from .markdown import code, whole
from .paint import columns, text

EDITS = ("Write", "Edit", "MultiEdit")

_STYLES = {"+": "green", "-": "red", " ": "", "⋮": "dim"}


@dataclass
class Barred:
    """A bar runs down every row, so that nothing inside can pass for the chat's own words."""

    what: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        inner = options.update_width(options.max_width - 2)
        for row in console.render_lines(self.what, inner, pad=False):
            yield Text.assemble(("│ ", "dim"), *[(each.text, each.style or "") for each in row])


@dataclass
class Diff:
    """The rows of a diff in colour, wrapped to the terminal, with line numbers if `numbered`."""

    rows: Sequence[DiffRow]
    numbered: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        digits = len(str(max(row.number for row in self.rows))) + 1 if self.rows else 0
        digits *= self.numbered
        room = max(1, options.max_width - digits - 2)
        for sign, number, line in self.rows:
            body = text(line, _STYLES[sign])
            body.expand_tabs()
            parts = [body] if body.cell_len <= room else body.wrap(console, room)
            for index, part in enumerate(parts):
                label = f"{number} " if self.numbered and number and not index else ""
                yield Text.assemble((label.rjust(digits), "dim"), (f"{sign} ", _STYLES[sign]), part)


def preview(name: str, input: Json, root: Path) -> RenderableType:
    """Draw what a call would do. An edit is compared with its file, which this blocks to read."""
    if name in EDITS:
        rows = _against_file(input, root)
        return Diff(rows, numbered=True) if rows else Diff(from_input(input), numbered=False)
    if name == "ExitPlanMode":
        return whole(input["plan"])
    rest = dict(input)
    if name == NETWORK:
        rest["hosts"] = ", ".join(rest["hosts"])
    parts = [_command(rest.pop("command"))] if isinstance(rest.get("command"), str) else []
    for key, value in rest.items():
        shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        parts.append(text(f"{key}: ", "dim").append(text(shown, "not dim")))
    return Group(*parts)


def _command(command: str) -> RenderableType:
    """Lines are numbered, so that a second command cannot pass for the wrapped end of the first."""
    lines = code(command, "bash").split(allow_blank=True)
    numbered = [(text(str(number), "dim"), line) for number, line in enumerate(lines, 1)]
    return columns(numbered, gap=1) if len(lines) > 1 else lines[0]


def from_input(input: Json) -> list[DiffRow]:
    """Make the diff of an edit from the call's input alone.

    For when the file cannot say: it has changed by now, or the edit would fail.
    """
    if "content" in input:
        return list(diff.rows("", input["content"]))
    rows: list[DiffRow] = []
    for edit in input.get("edits", [input]):
        rows += [diff.GAP] * bool(rows)
        rows += diff.rows(edit["old_string"], edit["new_string"])
    return rows


def _against_file(input: Json, root: Path) -> list[DiffRow]:
    try:
        with open_regular(locate(root, input["file_path"]), "") as file:
            data = file.read(MAX_EDIT_BYTES + 1)
        if is_binary(data) or len(data) > MAX_EDIT_BYTES:
            return []
        before = after = Document.decode(data)
        for edit in () if "content" in input else input.get("edits", [input]):
            everywhere = bool(edit.get("replace_all"))
            after, _ = after.edited(edit["old_string"], edit["new_string"], everywhere)
    except (OSError, ToolError):
        return []
    return list(diff.rows(readable(before.text), readable(input.get("content", after.text))))
