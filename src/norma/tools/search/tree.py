"""Which files a search covers."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ...core.database_files import open_file
from ...core.failures import ToolError
from ...system.threads import in_thread
from ..context import Context
from ..globs import Ignored, compile_glob, rebase, widen
from ..paths import locate, missing, shown
from ..secrets import grants_of

T = TypeVar("T")

MAX_IGNORE_BYTES = 1 << 20

_PLAIN_NAME = re.compile(r"(?:[\w.*-]|\{[\w.*-]+(?:,[\w.*-]+)*\})+", re.ASCII)
"""What ripgrep reads as we do. Its `?` and brackets match bytes, not letters."""


class Abandoned(Exception):
    """Ends the thread of a search that nobody waits for any more."""


class Tree:
    """The files under a path. They are named from `top`, the highest folder whose rules apply."""

    def __init__(self, ctx: Context[Any], path: str, skip: Sequence[str] = ()) -> None:
        self._ctx, self._path, self.root = ctx, path, ctx.root
        self.skip = [".git", "node_modules", *skip]
        self.names: Sequence[str] = ()
        """Globs, one of which the last part of each wanted file matches."""
        self.paths: Sequence[str] = ()
        """Narrower globs, where there are such, for the whole name."""
        self.interrupt: Callable[[], None] = lambda: None
        """Ends what the search's thread is waiting for."""
        self._by_name: list[Callable[[str], object]] = []
        """The filters that ripgrep applies for us, given `names`."""
        self._by_path: list[Callable[[str], object]] = []
        self._ignored: dict[str, Ignored | None] = {}
        self._ignore_files: dict[str, bytes] = {}
        self._abandoned = False

    async def search(self, work: Callable[[], T]) -> T:
        """Do `work` in a thread, which a cancel really stops."""

        def located() -> T:
            self._locate()
            return work()

        try:
            return await in_thread(located)
        finally:
            self._abandoned = True
            self.interrupt()

    def _locate(self) -> None:
        root = self.root
        self.start = start = locate(root, self._path)
        if not os.path.lexists(start):
            raise missing(self._ctx, start)
        self.is_folder = start.is_dir()
        if self.is_folder and not os.access(start, os.R_OK | os.X_OK):
            raise ToolError(f"{self._path}: Permission denied")
        folder = start if self.is_folder else start.parent
        self.top = root if folder.is_relative_to(root) else folder
        # A repository above the root has a say only if the root is not itself one.
        for above in (self.top, *self.top.parents):
            if os.path.lexists(above / ".git") and above != Path.home():
                self.top = above
                break
        self.prefix = "" if folder == self.top else f"{folder.relative_to(self.top).as_posix()}/"
        self.absolute = f"{self.top}{os.sep}".replace(os.sep * 2, os.sep)
        self._shown = "" if folder == root else f"{shown(root, folder).rstrip('/')}/"
        self._hidden = self._ctx.permissions.hidden(root)

    def without_secrets(self) -> None:
        """Leave out the files of secrets in a folder: reading one needs an approval of its own."""
        keeps, grants = self._ctx.permissions.keeps_secret, grants_of(self._ctx)
        if self.is_folder:
            self._by_path.append(lambda name: not keeps(self.absolute + name, self.root, grants))

    def only_names(self, globs: Sequence[str]) -> None:
        """Keep the files whose last part matches one of these."""
        self.names = globs
        match = re.compile("|".join(compile_glob(glob).pattern for glob in globs), re.S).fullmatch
        self._by_name.append(lambda name: match(name.rpartition("/")[2]))

    def only(self, glob: str) -> None:
        """Keep the files that match, from the start or the root; after `!`, those that do not."""
        cut, glob = len(self.prefix), re.sub("//+", "/", glob)
        glob = re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", glob)  # What `src/**.py` is meant for.
        if glob.startswith("!"):
            left_out = re.compile(f"(?:{compile_glob(glob[1:].rstrip('/')).pattern})(/.*)?", re.S)
            self._by_path.append(lambda name: not left_out.fullmatch(name, cut))
            return
        match = compile_glob(glob).fullmatch
        name = re.sub(r"^/?\*\*/", "", glob)
        if name in ("*", "**", "/**"):
            return
        if not self.names and _PLAIN_NAME.fullmatch(name) and "**" not in name:
            self.only_names([name])
            return
        wider = widen(glob)
        names = [each.rpartition("/")[2] for each in wider]
        if not self.names and all(each.strip("*") for each in names):
            self.names = names
        is_in_name = glob.startswith("/") or self.start.is_relative_to(self.root)
        if is_in_name and all(each.strip("*/") for each in wider):
            self.paths = wider
        if glob.startswith("/") or not self._shown:
            self._by_path.append(lambda name: match(name, cut))
        else:
            self._by_path.append(lambda name: match(name, cut) or match(self.show(name)))

    def matching(self, names: list[str]) -> list[str]:
        """Those whose whole path is wanted, of files whose last part is."""
        for check in self._by_path:
            names = list(filter(check, names))
        return names

    def wanted(self, names: list[str]) -> list[str]:
        """The same, less those that a deny rule hides."""
        names, hidden = self.matching(names), self._hidden
        return [name for name in names if not hidden(self.absolute + name)] if hidden else names

    def covers(self, name: str) -> bool:
        """Whether no ignore rule and no deny rule leaves a file out."""
        folder, slash, last = name.rpartition("/")
        ignored = self._ignored_in(folder + slash)
        return not (ignored is None or ignored(folder + slash, last)) and bool(self.wanted([name]))

    def show(self, name: str) -> str:
        """A file's name, which starts at `top`, as the model is shown it."""
        return self._shown + name[len(self.prefix) :]

    def check(self) -> None:
        """Raise `Abandoned` if nobody waits for this search any more."""
        if self._abandoned:
            raise Abandoned

    def walk(self) -> Iterator[str]:
        """The names of the wanted files, in no order. Links and ignored files are passed over."""
        if not self.is_folder:
            yield from self.wanted([self.prefix + self.start.name])
            return
        pending = [self.prefix]
        while pending:
            self.check()
            if (ignored := self._ignored_in(folder := pending.pop())) is None:
                continue
            with suppress(OSError), os.scandir(self.absolute + folder) as entries:
                for entry in entries:
                    if (name := entry.name) in self.skip:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{folder}{name}/")
                    elif (
                        entry.is_file(follow_symlinks=False)
                        and all(check(name) for check in self._by_name)
                        and not ignored(folder, name)
                    ):
                        yield from self.wanted([folder + name])

    def _ignored_in(self, folder: str) -> Ignored | None:
        """The rules that hold in a folder at or below the start; None if it is itself ignored."""
        if not self._ignored:
            self._ignored[self.prefix] = Ignored(self.rules_above())
        unknown = []
        while folder not in self._ignored:
            above = folder[: folder.rfind("/", 0, -1) + 1]
            unknown.append((above, folder))
            folder = above
        ignored = self._ignored[folder]
        for above, folder in reversed(unknown):
            if ignored is None or ignored(above, folder[len(above) :]):
                ignored = None
            elif rules := self._rules(folder):
                ignored = Ignored(rules, ignored)
            self._ignored[folder] = ignored
        return ignored

    def rules_above(self, *, own: bool = True) -> list[str]:
        """All rules down to the start, and its `own`."""
        rules = self._rules("", ".git/info/exclude")
        parts = self.prefix.split("/")
        for depth in range(len(parts) - (not own)):
            rules += self._rules("".join(f"{part}/" for part in parts[:depth]))
        return rules

    def _rules(self, folder: str, file: str = ".gitignore") -> list[str]:
        return rebase(text, folder) if (text := self.ignore_file(folder + file)) else []

    def ignore_file(self, name: str) -> bytes:
        """Empty if there is none."""
        if (text := self._ignore_files.get(name)) is None:
            text = self._ignore_files[name] = self._read(name)
        return text

    def _read(self, name: str) -> bytes:
        if not os.access(self.absolute + name, os.R_OK):
            return b""
        with suppress(OSError):
            if (path := self.top / name).is_file():
                if path.stat().st_size > MAX_IGNORE_BYTES:
                    raise ToolError(f"{path} is over {MAX_IGNORE_BYTES >> 20} MB: shorten it")
                with open_file(path) as file:
                    return file.read()
        return b""
