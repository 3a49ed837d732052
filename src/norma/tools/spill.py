"""Where a session saves output that is too long for a result, so that the model can read on."""

import itertools
import os
import re
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from ..core.messages import ToolCall
from ..core.text import keep_ends
from ..permissions import Permissions
from ..permissions.actions import Touches
from ..permissions.masking import Secrets
from ..permissions.paths import SCRATCH_FOLDERS
from ..permissions.placeholders import SESSION_PREFIX
from ..system.atomic import write_atomic
from ..system.paths import remove_tree
from ..system.threads import in_thread
from .context import Context, Kit

_STALE_SECONDS = 24 * 3600
_TMPDIR = re.compile(r"\$(TMPDIR|\{TMPDIR\})(?=/|$)")
_PATH_KEYS = {
    **dict.fromkeys(["Read", "Write", "Edit", "MultiEdit"], "file_path"),
    **dict.fromkeys(["LS", "Glob", "Grep"], "path"),
}

_open: set[Path] = set()
"""The folders of this process's sessions. Their names are random, and told only to their model."""


class Spills:
    """A private folder, made on first use and removed with the session."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._serials = itertools.count(1)
        self._remove: Callable[[], object] = lambda: None
        self._lock = threading.Lock()

    def new_path(self) -> Path:
        """A name for one more file. This blocks."""
        return self._made() / f"{next(self._serials)}.log"

    def scratch(self) -> Path:
        """Where sandboxed commands may write. Beside it, only Norma does. This blocks."""
        (folder := self._made() / "scratch").mkdir(0o700, exist_ok=True)
        SCRATCH_FOLDERS.add(str(folder))
        return folder

    def _made(self) -> Path:
        with self._lock:
            if self._folder is None:
                _sweep()
                self._folder = Path(
                    tempfile.mkdtemp(prefix=f"{SESSION_PREFIX}{os.getpid()}-")
                ).resolve()
                self._remove = weakref.finalize(self, _remove, self._folder, os.getpid())
                _open.add(self._folder)
        self._folder.mkdir(0o700, exist_ok=True)  # A command may have emptied the temporary folder.
        return self._folder

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self._remove)


async def spill(ctx: Context[Any], text: str, limit: int) -> str:
    """Shorten a text to `limit` characters, with a note of the file that has all of it."""
    text = ctx.kit.get(Secrets).mask(text)
    if len(text) <= limit:
        return text

    def save() -> str:
        data, lines = text.encode(errors="replace"), text.rstrip("\n").count("\n") + 1
        try:
            write_atomic(path := ctx.kit.get(Spills).new_path(), data, mode=0o600)
        except OSError as error:
            return f"[The whole could not be saved: {error.strerror}]"
        return f"[All {len(data):,} bytes, {lines:,} lines, are in {path}]"

    note = await in_thread(save)
    return f"{keep_ends(text, max(limit - len(note) - 50, 2))}\n{note}"


def with_scratch(kit: Kit, permissions: Permissions, call: ToolCall) -> ToolCall:
    """A call of a file tool, with `$TMPDIR` in its path put as the session's scratch folder."""
    key = _PATH_KEYS.get(call.name, "")
    path = call.input.get(key)
    if not isinstance(path, str) or not (found := _TMPDIR.match(path)):
        return call
    if not permissions.situation().sandboxed:  # Commands then have another $TMPDIR.
        return call
    actual = f"{kit.get(Spills).scratch()}{path[found.end() :]}"
    return replace(call, input=call.input | {key: actual})


def reading(path: str) -> Touches:
    """What reading a path touches. Saved output is the model's own, so it needs no leave."""
    if SESSION_PREFIX in path and Path(path).is_absolute() and "\0" not in path:
        actual = Path(os.path.realpath(path))
        if actual.parent in _open and actual.suffix == ".log":
            return Touches()
    return Touches(reads=(path,))


def _remove(folder: Path, owner: int) -> None:
    _open.discard(folder)
    SCRATCH_FOLDERS.discard(str(folder / "scratch"))
    if os.getpid() == owner:  # Not in a fork.
        with suppress(OSError):
            remove_tree(folder)


@cache
def _sweep() -> None:
    """Remove the folders of processes that were killed before they could."""
    if os.name != "posix":  # There, signal 0 is not a harmless question.
        return
    for folder in Path(tempfile.gettempdir()).glob(f"{SESSION_PREFIX}*-*"):
        with suppress(OSError, ValueError, OverflowError):
            found = folder.lstat()
            if found.st_uid == os.getuid() and time.time() - found.st_mtime > _STALE_SECONDS:
                try:
                    os.kill(int(folder.name.removeprefix(SESSION_PREFIX).partition("-")[0]), 0)
                except ProcessLookupError:
                    remove_tree(folder)
