"""Recording what a command does to the project's files, as the file tools record what they do.

Before each Bash or `shell_send` that may change something, a private copy of the unignored files is
brought up to date. Afterwards the earlier content of each that changed goes into the journal. Git
lists the files, in a repository or not. The first such command waits for the whole copy, and each
later one for two looks at every file's status.

These are not taken back:

- Commits, branches and the index.
- Ignored files, and untracked ones in `node_modules`, `.venv` and `__pycache__`. The 100 paths that
  the file tools changed last are covered even so.
- A change of mode alone, and the removal of an empty folder.
- Files in further `roots`, and those that a `Read` rule denies.
- What a command does in the background, or did when Norma was killed.
- A file over 16 MB, and what does not fit once the copy has 1 GB.
- Anything in a project that holds the home folder or, with a warning, over 200,000 files.

An edit that the user saves while a command runs cannot be told from the command's own, nor an
ignored file that was moved into view from a new one. So a rewind first copies each file that a
command changed to a private `norma-rewound-*` folder in the temporary folder, which the result's
`copies` names. Any other change to such a file makes the rewind refuse.
"""

import os
import re
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from itertools import accumulate, starmap
from pathlib import Path
from typing import Any

from ...core.changes import Change
from ...core.failures import JournalError
from ...permissions.repository import find_repository, small_file
from ...system.git import Git, GitTooSlow
from ...system.threads import in_thread
from ..context import Context
from ..globs import Ignored, rebase
from ..spill import Spills
from ..warning import warn_once
from .checkpoint import Checkpoint, KeptPath
from .undo import RecentlyChanged, announce, standing

MAX_FILES = 200_000

_LISTING_SECONDS = 20
_AT_ONCE = 32
"""Files whose contents are in memory together, on their way to the journal."""
_NEVER = (".norma", "node_modules", ".venv", "__pycache__")
"""Left out as if they were ignored, unless git tracks what is in them."""
_NO_UNDO = "so a rewind will not undo commands"
_LISTING = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
_SUBMODULE = re.compile(r"^\s*path\s*=\s*(.*\S)", re.MULTILINE)

_Changed = tuple[str, KeptPath | None]
"""A name, and what stood there before the command."""


@asynccontextmanager
async def recording_changes(ctx: Context[Any], line: str | None = None) -> AsyncIterator[None]:
    """A block in which a command runs. However it ends, a rewind can take back what it changed.

    Args:
        ctx: That of the call.
        line: The command, if it is a whole line of shell. One that only reads costs nothing.
    """
    watch = _Watch(ctx)
    is_needed = ctx.call_id and os.name == "posix" and not ctx.in_plan_mode
    if not is_needed or not await in_thread(watch.begin, line):
        yield
        return
    try:
        yield
    except JournalError:
        raise
    except BaseException:
        await watch.record()
        raise
    await watch.record()


class _Listing:
    """The names of a project's unignored files, by git, whether or not it is a repository."""

    def __init__(self) -> None:
        self._is_off = False
        self._empty_repository: Path | None = None

    def names(self, ctx: Context[Any]) -> set[str]:
        """None of them where the project is too large, or holds all of the user's home."""
        if self._is_off or Path.home().resolve().is_relative_to(ctx.root):
            return set()
        with suppress(GitTooSlow):
            names = self._under(ctx, ctx.root)
            if names is None:
                warn_once(f"git cannot list the files of {ctx.root}, {_NO_UNDO}")
                return set()
            if len(names) <= MAX_FILES:
                return names
        self._is_off = True
        warn_once(f"{ctx.root} has too many unignored files for a checkpoint, {_NO_UNDO}")
        return set()

    def _under(self, ctx: Context[Any], folder: Path) -> set[str] | None:
        arguments = [*_LISTING, *(f"--exclude={name}" for name in _NEVER)]
        listed = None
        if find_repository(folder) is not None:
            listed = Git(folder).query(*arguments, seconds=_LISTING_SECONDS)
        if listed is None:
            options = [f"--git-dir={self._stand_in(ctx)}", "--work-tree=."]
            listed = Git(folder, options).query(*arguments, seconds=_LISTING_SECONDS)
        if listed is None:
            return None
        names = set(listed.replace("/\0", "\0").split("\0")) - {""}
        # Git lists a nested repository, or a submodule, only by its folder.
        nested = {each.rpartition("\0")[2] for each in listed.split("/\0")[:-1]}
        nested.update(_SUBMODULE.findall(os.fsdecode(small_file(folder / ".gitmodules"))))
        for name in nested & names:
            inner = folder / name
            if inner != folder and inner.is_dir() and os.path.realpath(inner) == str(inner):
                names.update(f"{name}/{each}" for each in self._under(ctx, inner) or ())
        return names

    def _stand_in(self, ctx: Context[Any]) -> Path:
        if self._empty_repository is None:
            made = ctx.kit.get(Spills).new_path().with_suffix(".git")
            for name in ("objects", "refs"):
                (made / name).mkdir(parents=True)
            (made / "HEAD").write_text("ref: refs/heads/main\n")
            self._empty_repository = made
        return self._empty_repository


class _Watch:
    """One command, from the checkpoint before it to the one after."""

    def __init__(self, ctx: Context[Any]) -> None:
        self._ctx = ctx
        self._root = str(ctx.root)
        self._before: dict[str, KeptPath] = {}
        self._listed: set[str] = set()
        """The names that were listed before the command, whether or not they existed."""
        self._began = 0
        self._edited = [
            str(path.relative_to(ctx.root))
            for path in ctx.kit.get(RecentlyChanged)
            if ctx.root in path.parents
        ]
        """They count even if they are ignored, or a formatter's change would stop their undo."""

    def begin(self, line: str | None) -> bool:
        """Take the checkpoint, unless the line only reads. This blocks."""
        if line is not None and self._ctx.permissions.only_reads(line, self._ctx.root):
            return False
        if not self._ctx.root.is_dir():
            return False
        self._before, self._began = self._look(is_before=True)
        return True

    async def record(self) -> None:
        """Put what has changed since into the journal."""
        changed = await in_thread(self._changed)
        for start in range(0, len(changed), _AT_ONCE):
            some = changed[start : start + _AT_ONCE]
            await announce(self._ctx, self._changes(some), by_command=True)

    def _look(self, *, is_before: bool) -> tuple[dict[str, KeptPath], int]:
        ctx = self._ctx
        checkpoint = ctx.kit.get(Checkpoint)
        is_denied = ctx.permissions.hidden(ctx.root) or (lambda _: False)
        with checkpoint.lock, ThreadPoolExecutor(1) as beside:
            listing = beside.submit(ctx.kit.get(_Listing).names, ctx)
            stale = checkpoint.stale(self._root)
            names = listing.result()
            names.update(self._edited)
            checkpoint.update(self._root, stale | names.difference(checkpoint.paths), is_denied)
            if is_before:
                checkpoint.forget_all_but(names)
                self._listed = names
            return checkpoint.paths, checkpoint.taken_at

    def _changed(self) -> list[_Changed]:
        before = self._before
        after = self._look(is_before=False)[0] if self._ctx.root.is_dir() else {}
        changed = {name for name, was in before.items() if not was.is_like(after.get(name))}
        moved = {before[name].identity for name in changed}
        new = after.keys() - before.keys()
        # A file that was there all along is new to the list if it is no longer ignored.
        made = {name for name in new if after[name].changed_at >= self._began}
        made -= self._were_ignored(made - self._listed, after)
        made |= {name for name in new if after[name].identity in moved}
        # To remove one that cannot be put back where it came from would lose it.
        unkept = {before[name].identity for name in changed if before[name].start is None}
        made = {name for name in made if after[name].identity not in unkept}
        return [(name, before.get(name)) for name in sorted(changed | made)]

    def _were_ignored(self, names: set[str], after: dict[str, KeptPath]) -> set[str]:
        """Those that the .gitignore files covered before the command."""
        checkpoint = self._ctx.kit.get(Checkpoint)
        paths = {name: _steps(name, after[name].kind == "folder") for name in names}
        rules = []
        for folder in sorted({folder for steps in paths.values() for folder, _ in steps}):
            kept = self._before.get(f"{folder}.gitignore")
            if content := kept and checkpoint.content(kept):
                rules += rebase(content.data, folder)
        ignored = Ignored(rules)
        return {name for name, steps in paths.items() if any(starmap(ignored, steps))}

    def _changes(self, changed: list[_Changed]) -> Iterator[Change]:
        checkpoint = self._ctx.kit.get(Checkpoint)
        for name, was in changed:
            path = Path(self._root, name)
            content = None if was is None else checkpoint.content(was)
            if was is not None and content is None:
                continue  # It was too large to keep.
            with suppress(OSError):
                yield Change(str(path), content, standing(path))


def _steps(name: str, is_folder: bool) -> list[tuple[str, str]]:
    """Each part of a path with the folder that holds it, as `Ignored` takes them."""
    parts = re.findall(r"[^/]+/?", f"{name}/" if is_folder else name)
    return list(zip(accumulate(parts[:-1], initial=""), parts, strict=True))
