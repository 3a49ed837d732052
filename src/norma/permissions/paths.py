"""Where a path really leads, and which paths a rule's pattern covers."""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH111, PTH114, PTH116, PTH117, PTH118

import fnmatch
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

PROTECTED = (".norma", ".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir")
"""What decides the agent's rights, or which programs git runs. Relative to the root."""

JOURNALS: dict[str, tuple[str, ...]] = {}
"""For each root, the files of the journals that agents there record in, if those are inside it."""

_GLOB = re.compile(r"\\.|/\*\*(?=/|$)|\*+|\?|\[[!^]?\]?[^\]/]*\]|.", re.S)
_SHELL_GLOB = re.compile(r"\\(.)|\[[!^]?\]?(?:\\.|[^\]\\])*+\]", re.S)
_MAX_GLOB = 1024
_SETTLED_NS = 2 * 10**9
"""A folder can change again within one tick of its clock, so a newer listing is not kept."""


class TooMany(Exception):
    """A search of a folder passed its limit."""


class Pattern(NamedTuple):
    regex: re.Pattern[str]
    """Matches the absolute paths that are covered."""
    starts: tuple[tuple[str, float], ...]
    """Where on disk the matches are: a path, and how many levels below it they can be."""


def protect_journal(path: str, root: str) -> None:
    """It holds approvals and budgets, so an agent that could write to it could do anything."""
    path, root = slashed(path), slashed(root)
    if within(path, root) and path not in (known := JOURNALS.get(root, ())):
        JOURNALS[root] = (*known, *(path + end for end in ("", "-wal", "-shm", "-writers")))


def slashed(path: str) -> str:
    return path if os.sep == "/" else path.replace(os.sep, "/")


def real(path: str) -> str:
    return slashed(os.path.realpath(path))


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def literal(path: str) -> str:
    """The pattern that matches just this path."""
    return re.sub(r"[\\*?\[\]{}]|\s$", r"\\\g<0>", path)


def alternatives(text: str, limit: int = 256) -> list[str]:
    """Expand `{a,b}`. Raises `TooMany`."""
    done, todo = [], [text]
    while todo:
        text = todo.pop()
        if found := re.search(r"(?<!\\)\{([^{},]*,[^{}]*)\}", text):
            before, after = text[: found.start()], text[found.end() :]
            todo += [before + choice + after for choice in reversed(found[1].split(","))]
        else:
            done.append(text)
        if len(done) + len(todo) > limit:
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


def translate(glob: str) -> str:
    """The regular expression for a glob in which only `**` crosses folders."""
    parts = []
    for token in _GLOB.findall(glob):
        if token == "/**":
            parts.append("(?:/.*)?")
        elif token[0] in "*?":
            parts.append("[^/]*" if token[0] == "*" else "[^/]")
        elif token[0] == "[" and len(token) > 2:
            parts.append(bracket(token))
        else:
            parts.append(re.escape(token[-1]))
    return "".join(parts)


def _split(glob: str) -> tuple[str, str]:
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
        if len(glob) > _MAX_GLOB or "[:" in glob or "[=" in glob or "[." in glob:
            raise TooMany
        found = [""]
        for index, part in enumerate(glob.split("/")):
            starts = [each + "/" for each in found] if index else found
            if _split(f"/{part}")[1]:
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


class Project:
    """A root and the further folders that the agent may work in."""

    def __init__(self, root: str, roots: Iterable[str | os.PathLike[str]]) -> None:
        self.root = real(root)
        self.folders = (self.root, *(self.locate(os.path.expanduser(r))[-1] for r in roots))
        self._prefixes = tuple(folder.rstrip("/") + "/" for folder in self.folders)
        self._patterns: dict[tuple[str, bool], Pattern] = {}
        self._listings: dict[tuple[str, str], tuple[int, list[str], list[str]]] = {}
        self._protected = [os.path.join(self.root, name) for name in PROTECTED]
        self._protected = [
            slashed(path).lower() for path in {*self._protected, *map(real, self._protected)}
        ]

    def locate(self, path: str) -> tuple[str, ...]:
        """The absolute path as it is spelled and then, if links lead elsewhere, as it really is."""
        joined = os.path.join(self.root, path)
        spelled = slashed(os.path.normpath(joined))
        if os.sep == "/" and ".." not in path and not self._may_have_links(spelled):
            return (spelled,)
        actual = real(joined)
        return (spelled,) if actual == spelled else (spelled, actual)

    def _may_have_links(self, path: str) -> bool:
        """Several times faster than `realpath`, as the root is known to have none."""
        if not within(path, self.root):
            return True
        while len(path) > len(self.root):
            if os.path.islink(path):
                return True
            path = path.rpartition("/")[0]
        return False

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(self._prefixes)

    def protects(self, path: str, deep: bool) -> bool:
        """Whether a write to this path, and if `deep` to what it holds, changes a protected one."""
        path = path.lower()  # The usual disks of macOS and Windows ignore case.
        return any(
            within(path, kept)
            or (deep and within(kept, path) and os.path.lexists(self._cased(path)))
            for kept in (*self._protected, *map(str.lower, JOURNALS.get(self.root, ())))
        )

    def _cased(self, path: str) -> str:
        root = self.root.lower()
        if within(root, path):
            return self.root
        return self.root + path[len(root) :] if within(path, root) else path

    def show(self, path: str) -> str:
        return (
            "." + path[len(self.root) :] if within(path, self.root) and self.root != "/" else path
        )

    def pattern(self, glob: str, wide: bool) -> Pattern:
        """`wide` is for rules that restrict, which take every reading of an ambiguous pattern."""
        if (glob, wide) not in self._patterns:
            self._patterns[glob, wide] = self._compile(glob, wide)
        return self._patterns[glob, wide]

    def find_any(self, globs: Iterable[str]) -> Iterator[str]:
        """The matches of restricting patterns, in one pass over the folders that they share."""
        patterns = [self.pattern(glob, True) for glob in globs]
        regex = re.compile("|".join(each.regex.pattern for each in patterns), re.S | re.I)
        starts = dict.fromkeys(start for each in patterns for start in each.starts)
        return self.find(Pattern(regex, tuple(starts)))

    def _compile(self, whole: str, wide: bool) -> Pattern:
        regexes = []
        starts: dict[tuple[str, float], None] = {}
        for glob in alternatives(whole):
            glob = glob.rstrip("/") or "/"
            if glob[0] == "~":
                glob = os.path.expanduser(glob)
            anywhere = glob.startswith("**/") or ("/" not in glob and glob not in (".", ".."))
            bases = self.folders if anywhere else [self.root]
            globs = [f"/**/{glob.removeprefix('**/')}", f"/{glob}"] if anywhere else [f"/{glob}"]
            if anywhere and wide:
                regexes.append(f"(?!{re.escape(self.root)}(?:/|$)){translate(globs[0])}")
            elif os.path.isabs(glob):
                bases, globs = ["", self.root] if wide else [""], [glob]
            for base, each in product(bases, globs):
                folder, rest = _split(literal(base.rstrip("/")) + re.sub("^/+", "/", each))
                found = self.locate(folder)
                # A link that the agent makes must not carry an allowance out of the project.
                for start in found if wide or not self.holds(found[0]) else found[:1]:
                    regexes.append(re.escape(start.rstrip("/")) + translate(rest))
                rest = rest.removesuffix("/**")
                depth = float("inf") if "/**" in rest else rest.count("/")
                starts[found[-1], depth] = None
        regex = re.compile(f"(?:{'|'.join(regexes)})(?:/|\\Z)", re.S | (re.I if wide else 0))
        return Pattern(regex, tuple(starts))

    def find(
        self, pattern: Pattern, under: str = "/", limit: float = float("inf")
    ) -> Iterator[str]:
        """The existing paths that match, topmost only. Raises `TooMany` past `limit` folders."""
        for start, depth in pattern.starts:
            if within(under, start):
                start, depth = under, depth - under[len(start) :].count("/") + (start == "/")
            elif not within(start, under):
                continue
            if pattern.regex.match(start):
                yield from [start] if os.path.lexists(start) else []
                continue
            todo = [(start, depth)] if depth > 0 else []
            while todo:
                folder, depth = todo.pop()
                if (limit := limit - 1) < 0:
                    raise TooMany
                matches, folders = self._list(folder, pattern)
                yield from matches
                if folders and depth > 1:
                    todo += [(below, depth - 1) for below in folders]

    def _list(self, folder: str, pattern: Pattern) -> tuple[list[str], list[str]]:
        """A folder's matches and its other subfolders, listed again only after it changes."""
        try:
            status = os.stat(folder)
            known = self._listings.get((folder, pattern.regex.pattern))
            if known and known[0] == status.st_ctime_ns:
                return known[1], known[2]
            settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
            matches, folders = [], []
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if pattern.regex.match(path := slashed(entry.path)):
                            matches.append(path)
                        elif entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                            folders.append(path)
        except OSError:
            return [], []
        if settled:
            self._listings[folder, pattern.regex.pattern] = status.st_ctime_ns, matches, folders
        return matches, folders
