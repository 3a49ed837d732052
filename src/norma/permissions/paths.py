"""Paths, and the patterns for them that rules and shells have."""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH110, PTH114, PTH115, PTH116, PTH118, PTH120

import fnmatch
import os
import re
import time
from collections.abc import Callable, Iterator
from itertools import islice

PROTECTED = (".norma", ".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir")
"""What decides the agent's rights, or which programs git runs. Relative to the root."""

JOURNALS: dict[str, tuple[str, ...]] = {}
"""For each root, the files of the journals that agents there record in, if those are inside it."""

STAR = "[^/]*"
MAX_GLOB = 1024
MAX_CHOICES = 256

_ANY_DEPTH = "(?:/.*)?"
_GLOB = re.compile(r"\\.|/\*\*(?=/|$)|\*+|\?|\[[!^]?\]?[^\]/]*\]|.", re.S)
_SHELL_GLOB = re.compile(r"\\(.)|\[[!^]?\]?(?:\\.|[^\]\\])*+\]", re.S)


class TooMany(Exception):
    """A pattern has too many choices, or its search too many names."""


def protect_journal(path: str, root: str) -> None:
    """It holds approvals and budgets, so an agent that could write to it could do anything."""
    path, root = slashed(path), slashed(root)
    if within(path, root) and path not in (known := JOURNALS.get(root, ())):
        JOURNALS[root] = (*known, *(path + end for end in ("", "-wal", "-shm", "-writers")))


def slashed(path: str) -> str:
    """The path with forward slashes, which is how rules match it on any system."""
    return path if os.sep == "/" else path.replace(os.sep, "/")


def within(path: str, folder: str) -> bool:
    """Whether a path is this folder or lies under it. Only the text is compared."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def real(path: str) -> str:
    """The absolute path with its links resolved, and with forward slashes."""
    return slashed(os.path.realpath(path))


def links_to(path: str) -> Iterator[tuple[str, str]]:
    """Each link that is followed on the way to a path: where it really is, and what it says."""
    pending, folder = path.split("/")[::-1], ""
    for _ in range(400):  # Links may go round in a circle.
        if not pending:
            return
        step = os.path.normpath(f"{folder}/{pending.pop()}").rstrip("/")
        if os.path.islink(step):
            target = os.readlink(step)
            yield step, target
            pending += target.split("/")[::-1]
            folder = "" if target.startswith("/") else folder
        else:
            folder = step


def is_steady(path: str, is_writable: Callable[[str], bool]) -> bool:
    """Whether a path exists outside what commands can write to, so none chose where it leads."""
    if not path.startswith("/") or not os.path.exists(path):
        return False
    steps = [os.path.normpath(path), real(path), *(link for link, _ in links_to(path))]
    return not any(map(is_writable, steps))


def reach(path: str) -> str | None:
    """The path if it exists, or the folder above it that is shut and so may hold it.

    A command can shut a folder with `chmod`, and the next one can open it again.
    """
    try:
        os.stat(path)
    except PermissionError:
        return path if (above := os.path.dirname(path)) == path else reach(above) or above
    except OSError:
        return None
    return path


def literal(path: str) -> str:
    """The pattern that matches just this path."""
    escaped = re.sub(r"[\\*?\[\]{},;|'\"`]|\s$", r"\\\g<0>", path)
    # After an extension or a slash, a space would start another path of a list.
    return re.sub(r"(\.\w+|[/*])(\s)", r"\1\\\2", escaped)


def alternatives(text: str) -> list[str]:
    """Expand `{a,b}`. Raises `TooMany`."""
    done, todo = [], [text]
    while todo:
        text = todo.pop()
        if found := re.search(r"(?<!\\)\{([^{},]*,[^{}]*)\}", text):
            before, after = text[: found.start()], text[found.end() :]
            todo += [before + choice + after for choice in reversed(found[1].split(","))]
        else:
            done.append(text)
        if len(done) + len(todo) > MAX_CHOICES:
            raise TooMany
    return done


def bracket(token: str) -> str:
    """The expression for `[abc]`: one of its letters, or itself, as web routes are named."""
    negated = token[1] in "!^"
    members = token[1 + negated : -1]
    if any(low > high for low, high in re.findall(r"(.)-(.)", members, re.S)):
        return re.escape(token)  # As in `[user-id]`, where r-i is no range.
    members = re.escape(members).replace("\\-", "-")
    return f"(?:[{'^/' * negated}{members}]|{re.escape(token)})"


def first_fit(expression: str, wild: str = STAR, lazy: str = f"{STAR}?") -> str:
    """Make each wildcard but the last settle for the first place where what follows it fits.

    That matches the same paths, and trying every place would take exponential time.
    """
    first, *rest = expression.split(wild)
    if not rest:
        return first
    return first + "".join(f"(?>{lazy}{piece})" for piece in rest[:-1]) + wild + rest[-1]


def translate(glob: str) -> str:
    """The regular expression for a glob in which only `**` crosses folders."""
    parts = []
    for token in _GLOB.findall(glob):
        if token == "/**":
            parts.append(_ANY_DEPTH)
        elif token[0] in "*?":
            parts.append(STAR if token[0] == "*" else "[^/]")
        elif token[0] == "[" and len(token) > 2:
            parts.append(bracket(token))
        else:
            parts.append(re.escape(token[-1]))
    return _ANY_DEPTH.join(map(first_fit, "".join(parts).split(_ANY_DEPTH)))


def split_fixed(glob: str) -> tuple[str, str]:
    """The folders that are spelled out, and the rest from the first wildcard's slash on."""
    wild = re.match(r"(?:\\.|[^\\*?\[])*+(?=.)", glob, re.S)
    cut = glob.rfind("/", 0, wild.end()) if wild else len(glob)
    return re.sub(r"\\(.)", r"\1", glob[:cut], flags=re.S) or "/", glob[cut:]


def _for_fnmatch(found: re.Match[str]) -> str:
    """What a bracket holds can depend on the locale, so it is taken to hold every letter."""
    return "?" if found[1] is None else f"[{found[1]}]"


class Globber:
    """Matches the shell's file patterns. Raises `TooMany` once it has seen `limit` names."""

    def __init__(self, limit: int) -> None:
        self._left = limit

    def expand(self, glob: str, folder: str) -> list[str]:
        """Every path that bash could make of the pattern in `folder`, and perhaps a few more."""
        if len(glob) > MAX_GLOB or "[:" in glob or "[=" in glob or "[." in glob:
            raise TooMany
        found = [""]
        for index, part in enumerate(glob.split("/")):
            starts = [each + "/" for each in found] if index else found
            if split_fixed(f"/{part}")[1]:
                found = [
                    start + name for start in starts for name in self._names(folder, start, part)
                ]
            else:
                found = [start + re.sub(r"\\(.)", r"\1", part, flags=re.S) for start in starts]
        return [path for path in found if os.path.lexists(os.path.join(folder, path))]

    def _names(self, folder: str, start: str, part: str) -> list[str]:
        matches = re.compile(fnmatch.translate(_SHELL_GLOB.sub(_for_fnmatch, part))).match
        try:
            with os.scandir(os.path.join(folder, start)) as entries:
                names = [entry.name for entry in islice(entries, self._left)]
        except (OSError, ValueError):
            names = []
        self._left -= len(names) + 1
        if self._left <= 0:
            self._left = 0
            raise TooMany
        return sorted(n for n in names if (n[0] != "." or part[0] == ".") and matches(n))


def has_settled(changed_ns: int) -> bool:
    """Whether a path's time of change is old enough that a further change would give it another.

    The clock that stamps files moves in steps. Some file systems count in seconds, or in twos.
    """
    step_ns = 250_000_000 if changed_ns % 10**9 else 2 * 10**9
    return time.time_ns() - changed_ns > step_ns


SCRATCH_FOLDERS: set[str] = set()
"""Those of this process's sessions. Their names are random, and told only to their own model."""


def is_scratch(path: str) -> bool:
    """Whether a real path is in a session's scratch folder."""
    return any(within(path, folder) for folder in tuple(SCRATCH_FOLDERS))
