"""Which files a search covers, and listing them with or without ripgrep."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ...system.threads import in_thread
from ..context import Context
from ..paths import locate, missing, shown
from .globs import Ignored, compile_glob, rebase

T = TypeVar("T")

_RIPGREP = (
    "--no-config --no-messages --no-ignore-messages --null --hidden --no-require-git "
    "--no-ignore-parent --no-ignore-global --no-ignore-dot --no-ignore-exclude"
)
_RULE_AFTER_BOM = re.compile(rb"\xef\xbb\xbf[^#\s]")
_PLAIN_NAME = re.compile(r"([\w.*?-]|\{[\w.*-]+(,[\w.*-]+)*\})+", re.ASCII)


class Unsupported(Exception):
    """ripgrep is missing or cannot do this search, so the built-in one must."""


class Abandoned(Exception):
    """Ends the thread of a search that nobody waits for any more."""


class Tree:
    """The files under a path. They are named from `top`, the highest folder whose rules apply."""

    def __init__(self, ctx: Context[Any], path: str, skip: Sequence[str] = ()) -> None:
        self._ctx, self._path = ctx, path
        self._skip = [".git", "node_modules", *skip]
        self._names: Sequence[str] = ()
        self._filters: list[Callable[[str], object]] = []
        self._ripgrep: subprocess.Popen[bytes] | None = None
        self._abandoned = False
        self._vetted: set[str] = set()

    async def search(self, work: Callable[[], T]) -> T:
        """Do `work` in a thread, which a cancel really stops."""

        def located() -> T:
            self._locate()
            return work()

        try:
            return await in_thread(located)
        finally:
            self._abandoned = True
            if self._ripgrep:
                self._ripgrep.kill()

    def _locate(self) -> None:
        root = self._ctx.root
        self.start = start = locate(root, self._path)
        if not os.path.lexists(start):
            raise missing(self._ctx, start)
        self.is_folder = start.is_dir()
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
        if hidden := self._ctx.permissions.hidden(root):
            self._filters.append(lambda name: not hidden(self.absolute + name))

    def only_names(self, globs: Sequence[str]) -> None:
        """Keep the files whose last part matches one of these."""
        self._names = globs
        match = re.compile("|".join(compile_glob(glob).pattern for glob in globs), re.S).fullmatch
        self._filters.insert(0, lambda name: match(name.rpartition("/")[2]))

    def only(self, glob: str) -> None:
        """Keep the files that match, from the start or the root; after `!`, those that do not."""
        if glob.startswith("!"):
            left_out = re.compile(f"(?:{compile_glob(glob[1:].rstrip('/')).pattern})(/.*)?", re.S)
            self._filters.insert(0, lambda name: not left_out.fullmatch(name[len(self.prefix) :]))
            return
        match = compile_glob(glob).fullmatch
        last = glob.rpartition("/")[2]
        if not self._names and _PLAIN_NAME.fullmatch(last) and "**" not in last:
            self._names = [last]
        cut = len(self.prefix)
        if glob.startswith("/") or not self._shown:
            self._filters.insert(0, lambda name: match(name, cut))
        else:
            self._filters.insert(0, lambda name: match(name, cut) or match(self.show(name)))

    def wants(self, name: str) -> bool:
        for check in self._filters:  # noqa: SIM110 - a generator would double the cost for each file
            if not check(name):
                return False
        return True

    def show(self, name: str) -> str:
        return self._shown + name[len(self.prefix) :]

    def check(self) -> None:
        if self._abandoned:
            raise Abandoned

    def keep(self, listing: Iterator[bytes]) -> Iterator[str]:
        """The wanted files among those that ripgrep lists, while it goes on listing."""
        rest = b""
        for data in listing:
            whole, _, rest = (rest + data).rpartition(b"\0")
            names = os.fsdecode(whole).split("\0") if whole else []
            for check in self._filters:
                names = list(filter(check, names))
            self.vet(names)
            yield from names

    def vet(self, names: Iterable[str]) -> None:
        """Distrust ripgrep if it read a first rule behind a BOM, as older versions misread that."""
        for folder in {name.rpartition("/")[0] for name in names}:
            while len(folder) > len(self.prefix) and folder not in self._vetted:
                self._vetted.add(folder)
                path = f"{self.absolute}{folder}/.gitignore"
                if os.access(path, os.R_OK) and _RULE_AFTER_BOM.match(_contents(Path(path))):
                    raise Unsupported
                folder = folder.rpartition("/")[0]

    def walk(self) -> Iterator[str]:
        if not self.is_folder:
            yield from filter(self.wants, [self.prefix + self.start.name])
            return
        pending = [(self.prefix, Ignored(self._rules_above()))]
        while pending:
            self.check()
            folder, ignored = pending.pop()
            try:
                entries = [
                    e for e in os.scandir(self.absolute + folder) if e.name not in self._skip
                ]
            except OSError:
                continue
            if any(entry.name == ".gitignore" for entry in entries):
                ignored = Ignored(self._rules(folder), ignored)
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if not ignored(folder, name := f"{entry.name}/"):
                        pending.append((folder + name, ignored))
                elif (
                    entry.is_file(follow_symlinks=False)
                    and self.wants(folder + entry.name)
                    and not ignored(folder, entry.name)
                ):
                    yield folder + entry.name

    def ripgrep(self, *arguments: str) -> Iterator[bytes]:
        program = shutil.which("rg")
        # A program from the project itself is not one that the user chose to run.
        if sys.platform == "win32" or not program or self._is_the_projects(program):
            raise Unsupported
        argv = [program, *_RIPGREP.split(), *arguments]
        argv += [f"--glob=!{name}" for name in self._skip]
        for glob in self._names:
            argv += ["--type-add", f"wanted:{glob}", "--type", "wanted"]
        target = self.prefix if self.is_folder else self.prefix + self.start.name
        if target == "-":
            raise Unsupported
        with tempfile.NamedTemporaryFile(prefix="norma-ignore-") as rules:
            rules.write(os.fsencode("\n".join(self._rules_above())))
            rules.flush()
            yield from self._run(
                [*argv, f"--ignore-file={rules.name}", "--", *filter(None, [target])]
            )

    def _run(self, argv: list[str]) -> Iterator[bytes]:
        # Given no path and a pipe for input, it would search the pipe.
        empty, pipe = subprocess.DEVNULL, subprocess.PIPE
        with subprocess.Popen(argv, cwd=self.top, stdin=empty, stdout=pipe, stderr=pipe) as child:
            self._ripgrep = child
            assert child.stdout and child.stderr
            try:
                self.check()
                while data := child.stdout.read(1 << 15):
                    yield data
                complaint = child.stderr.read()
                self.check()
                if child.wait() not in (0, 1) and (complaint or child.returncode < 0):
                    raise Unsupported
            finally:
                child.kill()

    def _is_the_projects(self, program: str) -> bool:
        root = self._ctx.root
        is_project = not Path.home().is_relative_to(root)
        return is_project and Path(program).resolve().is_relative_to(root)

    def _rules(self, folder: str, file: str = ".gitignore") -> list[str]:
        return rebase(_contents(self.top / folder / file), folder)

    def _rules_above(self) -> list[str]:
        """All rules down to the start. ripgrep's own reading of those varies with its version."""
        rules = self._rules("", ".git/info/exclude")
        parts = self.prefix.split("/")
        for depth in range(len(parts)):
            rules += self._rules("".join(f"{part}/" for part in parts[:depth]))
        return rules


def _contents(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes()
    return b""
