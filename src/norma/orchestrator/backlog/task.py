"""A task, in the shape that Beads gives it, and the criteria and commands written inside it.

The commands after `Verify:` go on its line, or below it as a list or a code block. Each line is one
command, run from the project's root, so no prose belongs there. A title may have 500 bytes, and a
description, criteria or notes 65 kB each.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from ...core.failures import SetupError
from ...core.text import one_line

PHASES = ("planning", "doing", "checking", "acting")
"""A task that Norma is working on carries one of these as a label."""
CONTAINERS = ("epic", "feature")
UNAPPROVED = "norma-unapproved"
"""The label of a task whose `Verify:` commands a model wrote."""

_ID = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_-]|\.(?!\.|$|lock$)){0,99}")
_BULLET = r"(?:[-*+•]|\d{1,3}[.)])[ \t]+(?:\[[ xX]\][ \t]+)?"
_ITEM = re.compile(_BULLET)
_VERIFY = re.compile(
    rf"(?:#{{1,6}} *verify *:? *$|(?:{_BULLET}|#{{1,6}} *)?[*_]{{0,2}}"
    r"((?:objective|artifact)[*_]{0,2}:.*\s[*_]{0,2})?verify[*_]{0,2} ?:(?:\*\*|__)?)",
    re.I,
)
_HEADING = re.compile(
    rf"#|(?:{_BULLET})?[*_]{{0,2}}(?:[A-Z][\w ]{{0,30}}|(?i:objective|artifact|notes?))"
    r"[*_]{0,2}:[*_]{0,2}(?:\s|$)"
)
_CODE = re.compile(r"(?:[A-Z][a-z]+ [^`'\"=]*|run )?`([^`]+)`")
_CRITERIA = re.compile(r"acceptance criteria[*_]{0,2}:[*_]{0,2}", re.I)
_NUMBERED = re.compile(r"AC-?(\d+) *: *", re.I)
_HINT = "  hint: "


class TaskLink(Struct, frozen=True, gc=False):
    """A task's link to another. Norma makes the types "blocks", "parent-child" and "related"."""

    depends_on_id: str
    type: str = "blocks"


class Criterion(Struct, frozen=True, kw_only=True):
    id: str = ""
    text: str
    verify_hints: tuple[str, ...] = ()


class Task(Struct, frozen=True, gc=False):
    """An item of the backlog, under the field names that Beads uses."""

    id: str
    title: str
    description: str = ""
    issue_type: str = "task"
    status: str = "open"
    """`open`, `in_progress`, `deferred` or `closed`. Beads has more, and none of them is ready."""
    priority: int = 2
    assignee: str = ""
    labels: tuple[str, ...] = ()
    acceptance_criteria: str = ""
    notes: str = ""
    external_ref: str = ""
    dependencies: tuple[TaskLink, ...] = ()
    close_reason: str = ""
    created_at: str = ""
    updated_at: str = ""

    @property
    def parent(self) -> str | None:
        """The id of the epic, feature or task that it is part of, if any."""
        for link in self.dependencies:
            if link.type == "parent-child":
                return link.depends_on_id
        return None

    @property
    def blockers(self) -> list[str]:
        """The ids of the tasks that must come before it, closed or not."""
        return [link.depends_on_id for link in self.dependencies if link.type == "blocks"]

    @property
    def verify(self) -> list[str]:
        """The commands that follow `Verify:` in its description."""
        return verify_commands(self.description)

    @property
    def criteria(self) -> list[Criterion]:
        """Its acceptance criteria: from their own field, or else from its description."""
        if self.acceptance_criteria.strip():
            return _read_criteria(self.acceptance_criteria.splitlines())
        first, *rest = "".join(_CRITERIA.split(self.description, 1)[1:]).splitlines() or [""]
        lines = [first]
        for line in rest:
            item = _ITEM.sub("", line.strip(), 1)
            ends = _VERIFY.match(line.strip()) or _HEADING.match(line)
            if ends and not _NUMBERED.match(item):
                break
            lines.append(line)
        return _read_criteria(lines)


def check_id(id: str) -> str:
    """Give back an id that a task can have, and raise `SetupError` for any other.

    An id becomes part of a branch's name and of a command line.
    """
    if not _ID.fullmatch(id):
        raise SetupError(
            f"{one_line(id, 100)!r} cannot be a task's id: use letters, digits, -, _ and dots"
        )
    return id


def verify_commands(description: str) -> list[str]:
    """What follows `Verify:`, on its line, or below it as a list or a code block."""
    commands = (command for _, command in _verify_lines(_lines(description)))
    return list(dict.fromkeys(filter(None, commands)))


def with_verify(description: str, commands: Iterable[str]) -> str:
    """The description with these commands in place of its own."""
    commands = list(dict.fromkeys(filter(None, map(str.strip, commands))))
    if commands == verify_commands(description):
        return description
    before, after = around_verify(description)
    section = ["Verify:", "```", *commands, "```"] if commands else []
    text = "\n".join([*before, *section, *after]).strip()
    if verify_commands(text) != commands:
        raise SetupError("a verify command is one line of shell, and starts with no # or $")
    return text


def around_verify(description: str) -> tuple[list[str], list[str]]:
    """The lines before the first `Verify:` and after it, less every such section."""
    lines = _lines(description)
    inside = dict(_verify_lines(lines))
    first = min(inside, default=len(lines))
    before, after = list[str](), list[str]()
    for n, line in enumerate(lines):
        kept = before if n <= first else after
        if n not in inside:
            kept.append(line)
        elif (found := _VERIFY.match(line.strip())) and found[1]:
            kept.append(line.strip()[: found.end(1)].rstrip("*_ "))
    return before, after


def _lines(description: str) -> list[str]:
    text = description.removeprefix("\ufeff").replace("\xa0", " ")
    return re.sub(r"\\\r?\n", " ", text).splitlines()


def _verify_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """The number of each line of a `Verify:` section, and its command if it has one."""
    lines = [line.strip() for line in lines]
    starts = [(n, found) for n, line in enumerate(lines) if (found := _VERIFY.match(line))]
    ends = [n for n, _ in starts[1:]] + [len(lines)]
    for (n, found), end in zip(starts, ends, strict=False):
        yield from enumerate(_commands(lines[n][found.end() :].strip(), lines[n + 1 : end]), n)


def _commands(first: str, below: list[str]) -> Iterator[str]:
    fenced = first.startswith("```")
    marked = bool(first)
    """Whether only list items and code blocks can still belong to the section."""
    begun = marked
    yield "" if fenced else _command(first)
    for line in below:
        if line.startswith(("```", "~~~")):
            fenced, marked = not fenced, True
            yield ""
        elif fenced:
            yield "" if line.startswith("#") else line.removeprefix("$ ")
        elif not line:
            marked = marked or begun
            yield ""
        elif _HEADING.match(line) or (marked and not _ITEM.match(line)):
            return
        else:
            item = _ITEM.match(line)
            marked, begun = bool(item), True
            yield _command(line[item.end() :] if item else line)


def _command(item: str) -> str:
    return (code[1] if (code := _CODE.match(item)) else item).strip().removeprefix("$ ")


def _read_criteria(lines: list[str]) -> list[Criterion]:
    found: dict[int, tuple[str, list[str]]] = {}
    hints: list[str] = []
    highest = 0
    for line in lines:
        if found and line.startswith(_HINT):
            hints.append(line.removeprefix(_HINT).strip())
        elif text := re.sub(f"^{_BULLET}", "", line.strip()):
            given = _NUMBERED.match(text)
            number = int(given[1][:9]) if given else 0
            number = number if number and number not in found else highest + 1
            highest, hints = max(highest, number), []
            found[number] = (text[given.end() :] if given else text), hints
    return [Criterion(id=f"AC{n}", text=t, verify_hints=tuple(h)) for n, (t, h) in found.items()]


def write_criteria(criteria: Iterable[Criterion]) -> str:
    """The text for `acceptance_criteria`, in the form that `Task.criteria` reads back."""
    lines = []
    for number, each in enumerate(criteria, 1):
        name = each.id if _NUMBERED.fullmatch(f"{each.id}:") else f"AC{number}"
        lines.append(f"{name}: {' '.join(each.text.split())}")
        lines += [_HINT + " ".join(hint.splitlines()) for hint in each.verify_hints]
    return "\n".join(lines)
