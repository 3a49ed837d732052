"""Announcing changes to files before they are made, and taking them back."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ...core.changes import Change, Content, real_path, storable
from ...core.database_files import open_file
from ...core.failures import SetupError
from ...permissions.paths import is_scratch
from ...system.atomic import write_atomic
from ...system.threads import in_thread
from ..context import Context
from .sealing import unseal, without_secrets

MAX_WATCHED = 100
FOLDER = Content("folder", 0o755)

_OTHER = "other"
"""Stands for the digest of what no file tool makes, such as a pipe."""


def digest(content: Content | None) -> str | None:
    """What tells this content from any other: its kind and its hash. None for no content."""
    if content is None:
        return None
    return f"{content.kind}:{hashlib.sha256(content.data).hexdigest()}"


def content_at(path: Path) -> Content:
    """What stands at a path. A link is not followed."""
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return Content("folder", stat.S_IMODE(mode))
    if stat.S_ISLNK(mode):
        return Content("link", 0o777, os.readlink(os.fsencode(path)))  # noqa: PTH115
    if not stat.S_ISREG(mode):
        raise OSError(f"{path.name} is a device, pipe or socket")
    with open_file(path) as file:
        return Content("file", stat.S_IMODE(mode), file.read())


def put(path: Path, content: Content) -> None:
    """Make a path hold this. Only a file may be there already, or a folder for a folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content.kind == "file":
        write_atomic(path, content.data, mode=content.mode)
    elif content.kind == "link":
        path.symlink_to(os.fsdecode(content.data))
    else:
        path.mkdir(content.mode | 0o700, exist_ok=True)  # It has yet to be filled.


def new_folders(folder: Path) -> list[Change]:
    """The changes that making a folder and its parents would be."""
    absent = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    return [Change(str(each), None, digest(FOLDER)) for each in reversed(absent)]


def check_folders(paths: Iterable[Path]) -> None:
    """Fail, while nothing has changed, if a folder forbids making or removing one of these."""
    for folder in {path.parent for path in paths}:
        while not os.path.lexists(folder):
            folder = folder.parent
        if folder.is_dir() and not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(errno.EACCES, "The folder is read-only", str(folder))


async def announce(
    ctx: Context[Any], changes: Iterable[Change], *, by_command: bool = False
) -> None:
    """Record changes in the journal, with any secrets in them sealed.

    A file tool does so before it makes them. `changes` is gone through in a thread.
    """
    for change in await in_thread(without_secrets, ctx, changes):
        if is_scratch(change.path):  # It goes with the session.
            continue
        await ctx.changing(Change(storable(change.path), change.before, change.after))
        if not by_command:
            ctx.kit.get(RecentlyChanged).add(Path(change.path))


class RecentlyChanged(dict[Path, None]):
    """The paths that the session's file tools changed most recently."""

    def add(self, path: Path) -> None:
        """Note one, and forget the oldest if there are too many."""
        self.pop(path, None)
        self[path] = None
        if len(self) > MAX_WATCHED:
            del self[next(iter(self))]


def restore(changes: Sequence[Change], before_each: Callable[[Path], object] = id) -> list[str]:
    """Undo changes, given oldest first, and return the paths that were put back. This blocks.

    If anything else has changed one of them, `SetupError` names it and nothing is touched. A folder
    that was made stays while it holds other files. After a crash, it can be run again.
    `before_each` is shown every path that will be put back, while none has been yet.
    """
    histories: dict[Path, list[Change]] = {}
    for change in map(unseal, changes):
        histories.setdefault(real_path(change.path), []).append(change)
    try:
        states = {path: standing(path) for path in histories}
        wanted = {
            path: history[0].before
            for path, history in sorted(histories.items())
            if states[path] != digest(history[0].before) or _was_remade(history)
        }
        edited = [
            str(path)
            for path in wanted
            if not _explains(histories[path], states[path]) or _is_blocked(path, wanted)
        ]
        if edited:
            raise SetupError(
                f"nothing was rewound, as it would undo later changes to {', '.join(edited)}: "
                "put those back as the agent left them, or rewind less far"
            )
        check_folders(path for path in wanted if path.parent not in wanted)
        for path in wanted:
            before_each(path)
        return _apply(wanted)
    except OSError as error:
        raise SetupError(f"files could not be restored ({error}): fix that and retry") from None


def _is_absent(path: Path) -> bool:
    """What can be reached only through a link is somewhere else."""
    if os.path.realpath(path.parent) != str(path.parent):
        return True
    try:
        path.lstat()
    except PermissionError:
        raise
    except OSError:
        return True
    return False


def _is_folder(path: Path) -> bool:
    return not _is_absent(path) and stat.S_ISDIR(path.lstat().st_mode)


def standing(path: Path) -> str | None:
    """The digest of what is at a path."""
    if _is_absent(path):
        return None
    if path.is_symlink() or path.is_dir():
        return digest(content_at(path))
    if not path.is_file():
        return _OTHER
    with open_file(path) as file:  # It may have grown to any size.
        return f"file:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _was_remade(history: list[Change]) -> bool:
    """Whether a path came back with another mode, which its digest would not show."""
    first, path = history[0].before, Path(history[0].path)
    remade = any(change.before is None for change in history)
    return remade and first is not None and first.mode != content_at(path).mode


def _explains(history: list[Change], state: str | None) -> bool:
    """Whether these changes alone, less any that were never made, led to this state."""
    for change in reversed(history):
        if state == change.after:
            state = digest(change.before)
    return state == digest(history[0].before)


def _is_blocked(path: Path, wanted: dict[Path, Content | None]) -> bool:
    """Whether something that is not ours stands where a path, or one of its folders, must go."""
    if (content := wanted[path]) is None:
        return False
    for folder in path.parents:
        if folder not in wanted and standing(folder) not in (None, digest(FOLDER)):
            return True
    in_the_way = content.kind != "folder" and standing(path) == digest(FOLDER)
    return in_the_way and any(each not in wanted for each in path.rglob("*"))


def _apply(wanted: dict[Path, Content | None]) -> list[str]:
    """`wanted` is in order, each folder before what it holds."""
    stayed = set()
    locked = {}
    for path in filter(_is_folder, wanted):
        if (mode := content_at(path).mode) & 0o700 != 0o700:
            locked[path] = mode
    for path, mode in locked.items():
        path.chmod(mode | 0o700)
    for path, content in reversed(wanted.items()):
        kind = (standing(path) or "").partition(":")[0]
        if kind == "folder":
            if any(path.iterdir()):
                stayed.add(path)
            else:
                path.rmdir()
        elif kind and not (content and content.kind == kind == "file"):
            path.unlink()
    for path, content in wanted.items():
        if content:
            put(path, content)
    for path, content in reversed(wanted.items()):
        if content and content.kind == "folder":
            path.chmod(content.mode)
        elif path in stayed and path in locked:
            path.chmod(locked[path])
    return [str(path) for path in wanted if path not in stayed]
