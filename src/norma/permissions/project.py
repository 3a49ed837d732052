"""The folders that an agent works in, and which of their paths a rule's pattern covers."""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH111, PTH114, PTH116, PTH117, PTH118

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

from .paths import (
    JOURNALS,
    PROTECTED,
    TooMany,
    alternatives,
    literal,
    real,
    slashed,
    split_fixed,
    translate,
    within,
)

_SETTLED_NS = 2 * 10**9
"""A folder can change again within one tick of its clock, so a newer listing is not kept."""
_FOLDER_COST = 10
"""Opening a folder takes about as long as matching this many names."""


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None
    """The folder's inode and time of change."""
    matches: list[str]
    folders: list[str]
    size: int


_NOTHING = _Listing(None, [], [], 0)


class Pattern:
    """A rule's path pattern, as it applies in one project."""

    def __init__(self, regex: re.Pattern[str], starts: tuple[tuple[str, float], ...]) -> None:
        self.regex = regex
        """Matches the absolute paths that are covered."""
        self.starts = starts
        """Where on disk the matches are: a path, and how many levels below it they can be."""
        self._listings: dict[str, _Listing] = {}

    def find(self, under: str = "/", limit: int = sys.maxsize) -> Iterator[str]:
        """The existing paths that match, topmost only. Raises `TooMany` past `limit` names.

        Every folder is looked at each time, but listed again only after it changes.
        """
        for start, depth in self.starts:
            if within(under, start):
                start, depth = under, depth - under[len(start) :].count("/") + (start == "/")
            elif not within(start, under):
                continue
            if self.regex.match(start):
                yield from [start] if os.path.lexists(start) else []
                continue
            level = [start]
            while level and depth > 0:
                folders, level, depth = level, [], depth - 1
                for folder in folders:
                    _, matches, below, size = self._listing(folder, limit)
                    if matches:
                        yield from matches
                    if (limit := limit - size) <= 0:
                        raise TooMany
                    level += below

    def _listing(self, folder: str, limit: int) -> _Listing:
        try:
            status = os.stat(folder)
            stamp = status.st_ino, status.st_ctime_ns
            if (known := self._listings.get(folder, _NOTHING)).stamp == stamp:
                return known
            is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
            with os.scandir(folder) as found:
                entries = list(islice(found, limit))
            matches, folders = [], []
            for entry in entries:
                if self.regex.match(path := slashed(entry.path)):
                    matches.append(path)
                elif entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                    folders.append(path)
        except OSError:
            return _NOTHING
        listing = _Listing(stamp, matches, folders, len(entries) + _FOLDER_COST)
        if is_settled and len(entries) < limit:
            self._listings[folder] = listing
        return listing


class Project:
    """A root and the further folders that the agent may work in."""

    def __init__(self, root: str, roots: Iterable[str | os.PathLike[str]]) -> None:
        self.root = real(root)
        self.folders = (self.root, *(self.locate(os.path.expanduser(r))[-1] for r in roots))
        self._prefixes = tuple(folder.rstrip("/") + "/" for folder in self.folders)
        self._patterns: dict[tuple[str, bool], Pattern] = {}
        self._unions: dict[tuple[str, ...], Pattern] = {}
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
        if (key := tuple(globs)) not in self._unions:
            patterns = [self.pattern(glob, True) for glob in key]
            regex = re.compile("|".join(each.regex.pattern for each in patterns), re.S | re.I)
            starts = dict.fromkeys(start for each in patterns for start in each.starts)
            self._unions[key] = Pattern(regex, tuple(starts))
        return self._unions[key].find()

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
                folder, rest = split_fixed(literal(base.rstrip("/")) + re.sub("^/+", "/", each))
                found = self.locate(folder)
                # A link that the agent makes must not carry an allowance out of the project.
                for start in found if wide or not self.holds(found[0]) else found[:1]:
                    regexes.append(re.escape(start.rstrip("/")) + translate(rest))
                rest = rest.removesuffix("/**")
                depth = float("inf") if "/**" in rest else rest.count("/")
                starts[found[-1], depth] = None
        regex = re.compile(f"(?:{'|'.join(regexes)})(?:/|\\Z)", re.S | (re.I if wide else 0))
        return Pattern(regex, tuple(starts))
