"""Which of a project's settings count before the user trusts it, and when that trust lapses.

A setting needs trust unless this file says that it does not.

Without trust, these count:

- `system`, and deny and ask rules that use no variable;
- a limit no higher than the user's, or for `turns` than 200 if the user sets none;
- a mode stricter than the user's, and `sandbox: true`.

Trust belongs to the folder's real path. It lapses when a setting that needs it changes, in any
profile or in `.env`, or when a deny or ask rule is removed. Comments and layout do not matter. Only
what is new, changed or removed is then listed. A variable of `.env` is named without its value, and
no earlier value is kept. Trust and "always allow" rules are kept in the user's data folder.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from ..core.durations import parse_duration
from ..core.limits import DEFAULT_TURNS
from ..core.money import Money
from ..core.text import printable
from .files import ProjectFiles, project_root
from .records import Seal, TrustRecord, changing_record, read_record
from .settings import BudgetSettings, ConfigSettings, PermissionSettings
from .tree import ConfigNode, Key
from .typed import build

GUARDS = (("permissions", "deny"), ("permissions", "ask"))
_OPENNESS = {
    "plan": 0,
    "dontAsk": 1,
    "default": 2,
    "acceptEdits": 3,
    "auto": 3,
    "bypassPermissions": 4,
}
"""Each of the two that rank alike allows something that the other does not."""


class _Part(NamedTuple):
    """One thing that trust covers."""

    kind: str
    """A "setting", a "guard" (a deny or ask rule) or a "variable" of `.env`."""
    name: str
    shown: str
    """The name, with the value unless that may be a secret."""
    digest: str


def untrusted_settings(root: str | os.PathLike[str]) -> list[str]:
    """The settings that wait for trust, a line each, to show before asking for it.

    If the folder was trusted before, they are those that are new, changed or removed since.
    """
    project = ProjectFiles.read(root)
    record = read_record(project.root)
    waiting = _describe(project)
    if not waiting or is_trusted(project, record):
        return []
    return _changes(project, record.trusted) or waiting


def trust_folder(root: str | os.PathLike[str]) -> list[str]:
    """Trust a project's settings as they now stand, and return a line for each.

    If its trust had lapsed, the lines say only what is new, changed or removed.
    """
    project = ProjectFiles.read(root)
    project.env.values()  # A file that cannot be used should fail now, and not on every run.
    with changing_record(project.root) as record:
        changes = [] if is_trusted(project, record) else _changes(project, record.trusted)
        record.trusted = _seal(project)
    settings = _describe(project)
    return changes if changes and settings else settings


def distrust_folder(root: str | os.PathLike[str]) -> bool:
    """Take trust back. Returns whether there was any."""
    with changing_record(project_root(root)) as record:
        had, record.trusted = record.trusted, None
    return had is not None


def is_trusted(project: ProjectFiles, record: TrustRecord) -> bool:
    """Whether the user trusted this project, and its settings have not changed since.

    A deny or ask rule may be added, but the loss of one widens what was trusted.
    """
    if record.trusted is None:
        return False
    now = _seal(project)
    return now.grants == record.trusted.grants and now.guards >= record.trusted.guards


def only_tightens(key: Key, node: ConfigNode, under: ConfigSettings) -> bool:
    """Whether a setting, laid over the user's, leaves the agent no more room than it had."""
    if _harmless(key, node):
        return True
    if node.has_variables:
        return False
    alone = ConfigNode({key[-1]: node}, node.where)
    match key:
        case ("budget", _):
            return _within(build(alone, BudgetSettings, key[:1]), under.budget)
        case ("permissions", "mode"):
            new = build(alone, PermissionSettings, key[:1]).mode
            old = under.permissions.mode or "default"
            return bool(new == old or _OPENNESS[new] < _OPENNESS[old])
        case ("permissions", "sandbox"):
            # In auto mode, being sandboxed stands in for approval.
            may_be_auto = under.permissions.mode in (None, "auto")
            widens = may_be_auto and under.permissions.sandbox is False
            return bool(build(alone, PermissionSettings, key[:1]).sandbox) and not widens
    return False


def _within(new: BudgetSettings, old: BudgetSettings) -> bool:
    if new.cost and old.cost:
        return Money.parse(new.cost) <= Money.parse(old.cost)
    if new.time and old.time:
        return parse_duration(new.time) <= parse_duration(old.time)
    return new.turns is None or new.turns <= (old.turns or DEFAULT_TURNS)


def _harmless(key: Key, node: ConfigNode) -> bool:
    """Whatever the user's own settings are."""
    if key in (("system",), ("clearing",)):
        return True
    if key[0] in ("permissions", "budget") and node.value in ([], {}):
        return True
    return key in GUARDS and not node.has_variables


def _settings(project: ProjectFiles) -> Iterator[tuple[Key, ConfigNode, bool]]:
    """Every setting of every profile, under its file's name, and whether it is harmless."""
    for path, document in project.documents.items():
        for key, node in document.leaves():
            inner = key[2:] if key[0] == "profiles" else key
            yield (path.name, *key), node, not inner or _harmless(inner, node)


def _seal(project: ProjectFiles) -> Seal:
    grants, guards = {}, set()
    for key, node, harmless in _settings(project):
        if not harmless:
            grants[json.dumps(key)] = node.plain()
        elif isinstance(node.value, list):
            guards |= {_digest([key, rule.value]) for rule in node.value}
    for path, data in project.mcp.items():
        grants[path.name] = data.hex()
    parts = {part.name: part.digest for part in _parts(project)}
    return Seal(_digest([grants, project.env.written]), frozenset(guards), parts)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _parts(project: ProjectFiles) -> Iterator[_Part]:
    for key, node, harmless in _settings(project):
        name = f".norma/{key[0]}: {'.'.join(key[1:])}"
        if not harmless:
            value = json.dumps(node.plain(), ensure_ascii=False)
            yield _Part("setting", name, f"{name} = {value}", _digest(node.plain()))
        elif isinstance(node.value, list):
            for rule in node.value:
                yield _Part("guard", f"{name}: {rule.value}", "", "")
    for variable, written in project.env.written.items():
        yield _Part("variable", f".env: {variable}", f".env: {variable}", _digest(written))
    for path, data in project.mcp.items():
        name = str(path.relative_to(project.root))
        text = " ".join(data.decode(json.detect_encoding(data), "replace").split())
        yield _Part("setting", name, f"{name}: {text}", _digest(data.hex()))


def _describe(project: ProjectFiles) -> list[str]:
    lines = [part.shown for part in _parts(project) if part.kind == "setting"]
    if project.env.written:
        lines.append(f".env: {', '.join(project.env.written)}")
    return list(map(_on_one_line, lines))


def _changes(project: ProjectFiles, trusted: Seal | None) -> list[str]:
    """What differs from the settings that were trusted. Empty if those are not known."""
    if trusted is None or trusted.parts is None:
        return []
    parts = list(_parts(project))
    lines = []
    for part in parts:
        before = trusted.parts.get(part.name)
        if part.kind != "guard" and part.digest != before:
            lines.append(f"{'New' if before is None else 'Changed'}: {part.shown}")
    names = {part.name for part in parts}
    lines += [f"Removed: {name}" for name in trusted.parts if name not in names]
    return list(map(_on_one_line, lines))


def _on_one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
