"""The folders that an agent works in, and what a rule's pattern means there."""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH111, PTH114, PTH117, PTH118

import os
import re
from collections.abc import Iterable
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.failures import SetupError
from .paths import (
    JOURNALS,
    PROTECTED,
    alternatives,
    is_steady,
    literal,
    real,
    slashed,
    split_fixed,
    translate,
    within,
)
from .pattern import PathPattern
from .repository import find_repository
from .secret_files import SecretFiles, singles_out
from .spellings import path_readings

if TYPE_CHECKING:
    from .registries import Registries


class ProjectPaths:
    """A root and the further folders that the agent may work in."""

    def __init__(self, root: str, roots: Iterable[str | os.PathLike[str]]) -> None:
        self.root = real(root)
        self.folders = (self.root, *self.granted(roots, [self.root]))
        self._prefixes = tuple(folder.rstrip("/") + "/" for folder in self.folders)
        self._patterns: dict[tuple[str, bool], PathPattern] = {}
        self._unions: dict[tuple[str, ...], PathPattern] = {}
        self._protected = [os.path.join(self.root, name) for name in PROTECTED]
        self._protected = [
            slashed(path).lower() for path in {*self._protected, *map(real, self._protected)}
        ]

    @cached_property
    def secret_files(self) -> SecretFiles:
        """Those in the project's folders, and in the rest of its repository."""
        repository = find_repository(Path(self.root))
        return SecretFiles([*self.folders, *([slashed(str(repository.top))] if repository else [])])

    @cached_property
    def registries(self) -> "Registries":
        """The user's package registries, by the settings that the agent cannot have written."""
        from .default_registries import ask_tool
        from .registries import Registries

        is_safe = partial(is_steady, is_writable=self.holds)
        return Registries(os.environ, is_safe, partial(ask_tool, writable=self.folders))

    def opens_secret(self, globs: Iterable[str], path: str) -> bool:
        """Whether one of the patterns of allow rules names this file of secrets."""
        covering = (glob for glob in globs if self.pattern(glob, False).regex.match(path))
        return any(singles_out(glob, path) for glob in covering)

    def locate(self, path: str) -> tuple[str, ...]:
        """The absolute path as it is spelled and then, if links lead elsewhere, as it really is."""
        joined = os.path.join(self.root, path)
        spelled = slashed(os.path.normpath(joined))
        if os.sep == "/" and ".." not in path and not self._may_have_links(spelled):
            return (spelled,)
        actual = real(joined)
        return (spelled,) if actual == spelled else (spelled, actual)

    def granted(
        self, given: Iterable[str | os.PathLike[str]], writable: Iterable[str]
    ) -> list[str]:
        """The real paths of places that the user opens to the agent, beside those `writable`."""
        spelled = [Path(self.root, os.path.expanduser(each)) for each in given]
        actual = [real(str(each)) for each in spelled]
        opened = [*writable, *actual]
        for path, target in zip(spelled, actual, strict=True):
            for link in filter(os.path.islink, (path, *path.parents)):
                if any(within(real(str(link.parent)), folder) for folder in opened):
                    raise SetupError(
                        f"{path} goes through the link {link}, which the agent could point "
                        f"anywhere: if you mean {target}, give that path"
                    )
        return actual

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
        """Whether a real path is in the root or in one of the further folders."""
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
        """A real path for a message, starting with "." if it is under the root."""
        return (
            "." + path[len(self.root) :] if within(path, self.root) and self.root != "/" else path
        )

    def pattern(self, glob: str, wide: bool) -> PathPattern:
        """`wide` is for rules that restrict, which take every reading of an ambiguous pattern."""
        if (glob, wide) not in self._patterns:
            self._patterns[glob, wide] = self._compile(glob, wide)
        return self._patterns[glob, wide]

    def find_any(self, globs: Iterable[str], most: int) -> list[str]:
        """The real paths that restricting patterns match, in one pass over their folders."""
        if (key := tuple(globs)) not in self._unions:
            patterns = [self.pattern(glob, True) for glob in key]
            regex = re.compile("|".join(each.regex.pattern for each in patterns), re.S | re.I)
            starts = dict.fromkeys(start for each in patterns for start in each.starts)
            self._unions[key] = PathPattern(regex, tuple(starts))
        return self._unions[key].find_all(self.root, most)

    def _compile(self, whole: str, wide: bool) -> PathPattern:
        regexes = []
        starts: dict[tuple[str, float], None] = {}
        for glob in (one for each in path_readings(whole, wide) for one in alternatives(each)):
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
        return PathPattern(regex, tuple(starts))
