"""Whether a rule names a tool that it can be enforced on, and which one a wrong name meant."""

# Long lists read better as words.
# ruff: noqa: SIM905

import difflib
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from ..core.failures import SetupError
from .rules import KINDS, Rule

BUILT_IN = {
    **dict.fromkeys(KINDS, True),
    **dict.fromkeys(
        """
            MultiEdit LS Glob Grep Move Copy Delete Mkdir Monitor
        """.split(),
        True,
    ),
    **dict.fromkeys(["shell_open", "shell_send"], True),
    **dict.fromkeys(["TaskOutput", "TaskStop", "TaskList", "WebSearch", "TodoWrite"], False),
    **dict.fromkeys(["AskUserQuestion", "Agent"], False),
}
"""Norma's own tools, and whether each says what it touches."""

_OTHER_NAMES = {
    "Bash": "shell sh zsh run exec execute command cmd terminal runcommand runshellcommand",
    "Read": "readfile fileread view open file files path",
    "Edit": "writefile filewrite editfile fileedit update modify create replace patch applypatch",
    "WebFetch": "fetch web http url curl wget domain",
    "Network": "net host hosts connect",
}
"""What other agents call these tools, in lower case and without underscores."""
_PROGRAMS = """
    rm sudo git curl wget ssh scp docker kubectl npm pip python cat chmod mv dd
""".split()


def check_against(rule: Rule, tools: Mapping[str, bool], restricts: bool) -> None:
    """Raise `SetupError` for a rule that would silently do nothing with these tools.

    A name that is like no known one passes: one config serves agents with different tools.
    """
    named = [tool for tool in tools if rule.names(tool)]
    for tool in named:
        if not rule.bare and not tools[tool]:
            raise SetupError(
                f"the rule {rule.text!r} cannot be enforced, as {tool} does not say what it "
                f"touches: write the rule as {rule.name}, or give the tool touches="
            )
    if named or any(map(rule.names, BUILT_IN)):
        return
    servers = ("__".join(tool.split("__")[:2]) for tool in tools if tool.startswith("mcp__"))
    known = [*BUILT_IN, *servers, *tools]
    meant = _same_letters(rule.name, known)
    if meant is None and restricts:
        meant = _alike(rule, known)
    if meant:
        raise SetupError(f"the rule {rule.text!r} names no tool: did you mean {meant}?")


def _letters(name: str) -> str:
    return re.sub("[_-]", "", name.lower())


def _same_letters(name: str, known: Iterable[str]) -> str | None:
    return next((each for each in known if fnmatchcase(_letters(each), _letters(name))), None)


def _alike(rule: Rule, known: list[str]) -> str | None:
    name = rule.name.lower()
    if "*" in name:
        return None
    if name in _PROGRAMS:
        return f"Bash({name}:*)"
    for tool, others in _OTHER_NAMES.items():
        if _letters(name) in others.split() and (tool == "Bash" or not rule.bare):
            return tool
    for tool in known:  # A server, or one of its tools, without the whole prefix.
        if tool.startswith("mcp__") and tool.lower().endswith(f"__{name}"):
            return tool
    # A shared prefix would make any two servers, or any two of a server's tools, look alike.
    prefix, _, last = name.rpartition("__")
    rivals = {
        tool.lower().rpartition("__")[2]: tool
        for tool in known
        if tool.lower().rpartition("__")[0] == prefix
    }
    near = difflib.get_close_matches(last, rivals, n=1, cutoff=0.75)
    return rivals[near[0]] if near else None
