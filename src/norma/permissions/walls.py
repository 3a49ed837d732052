"""What a sandbox opens and guards, in the words of bubblewrap and of Seatbelt.

Denied files and files of secrets are found as each command starts, so one that appears while it
runs is not covered. A folder that may hold one but cannot be opened is guarded whole. If the rules
match over 1,000 paths, or paths in about 2,000 folders, commands are refused: deny a folder
instead.

A pattern for any depth, such as `Read(.env)`, is searched for in the project only. The first
command lists every folder, and later ones only those that changed. `Read(./.env)` needs no search.

Where a guarded name is a link, what it leads to is guarded, for a deny rule while its `Permissions`
lives. A command can replace the link itself, so keep `.norma`, `.git` and `.git/hooks` real
folders.

Git's settings are guarded where they exist. A command can still make a new or nested repository,
repoint a submodule, or change a script in the project that a hook runs or links to, and git would
obey those outside the sandbox.

Linux can guard only what exists, so a session keeps placeholders at `.git/commondir` and, if there
is no `.norma`, at `.norma/placeholder`. The last session to close removes them. `commondir` is not
guarded if git's config sets `core.bare` or `core.worktree`, or on a file system without hard links.
A root or git folder whose mode forbids a placeholder is read-only with all that it holds.
"""

# Paths stay the strings that `ProjectPaths` gives and the sandbox's program takes.
# ruff: noqa: PTH110, PTH112, PTH113, PTH114, PTH116, PTH123

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.failures import ToolError
from .paths import links_to, reach, real, within

_ISOLATE = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")

_MAX_ARGUMENTS = 8900
"""Bubblewrap takes 9,000, with the command's."""


class Walls(NamedTuple):
    """What a command finds. Each list overrides those before it, and nothing else is there."""

    shown: list[str]
    """Read-only, as they are spelled. The paths of the other lists are real."""
    writable: list[str]
    read_only: list[str]
    copies: dict[str, str]
    """Files in whose place another is shown."""
    hidden: list[str]
    network: bool
    """Whether it keeps the network that it is started in."""

    def opens(self, path: str) -> bool:
        """Whether a real path is in a writable folder, whatever the later lists say of it."""
        return any(within(path, folder) for folder in self.writable)


def too_many(what: str) -> ToolError:
    """The error for deny rules that match more paths than a sandbox can guard."""
    return ToolError(
        f"deny rules match {what}, with the folders that they cannot search, which is more than "
        "a sandbox can guard: the user must deny their folders instead"
    )


def mounts(walls: Walls) -> list[str]:
    """The arguments of bubblewrap."""
    shown = _topmost({real(path) for path in walls.shown if os.path.exists(path)})
    shown = {path for path in shown if _mount_point(path) == path and not walls.opens(path)}
    there = {*shown, *walls.writable}
    hidden = {*walls.hidden, *(path for path in _sockets() if not walls.opens(path))}
    hidden = {p for p in hidden if _is_in(p, there) or any(within(each, p) for each in there)}
    # A file is often switched off by a link to /dev/null, which must go on working.
    hidden = {found for path in hidden if (found := _mount_point(path))} - {os.devnull}
    hidden = _topmost(hidden)
    copies = {path: copy for path, copy in walls.copies.items() if not _is_in(path, hidden)}
    copies = {path: copy for path, copy in copies.items() if _mount_point(path) in (path, None)}
    reached = {p: _mount_point(p) or _locked_folder(p) for p in walls.read_only if walls.opens(p)}
    present = set(filter(None, reached.values()))
    absent = {path for path, found in reached.items() if not found and _stands_in(path)}
    absent = {path for path in absent if not _is_in(path, present)}
    # A mount point cannot be renamed, so nothing guarded can be moved out from under its rule.
    pinned = {
        str(up) for path in {*present, *absent, *hidden, *copies} for up in Path(path).parents
    }
    arguments = [*_ISOLATE, *(["--share-net"] if walls.network else [])]
    arguments += ["--dev", "/dev", "--proc", "/proc", *_outside(walls, shown)]
    for path in sorted({*walls.writable, *filter(walls.opens, pinned)}):
        arguments += ["--bind", path, path] if os.path.isdir(path) or os.path.isfile(path) else []
    for path in sorted(present):
        arguments += ["--ro-bind", path, path]
    for path in sorted(absent):
        arguments += ["--tmpfs", path, "--remount-ro", path]
    for path, copy in sorted(copies.items()):
        arguments += ["--ro-bind", copy, path]
    for path in sorted(hidden):
        if os.path.isdir(path):
            arguments += ["--perms", "0000", "--tmpfs", path, "--remount-ro", path]
        else:
            arguments += ["--ro-bind", os.devnull, path]
    if len(arguments) > _MAX_ARGUMENTS:
        raise too_many(f"paths in {len(pinned):,} folders")
    return [*arguments, *["--remount-ro", "/"] * (not walls.opens("/"))]


def _outside(walls: Walls, shown: set[str]) -> list[str]:
    """The arguments for what is shown read-only, with the links by which it is known."""
    home = os.path.expanduser("~")  # noqa: PTH111
    is_exposed = _is_in(real(home), shown) and not walls.opens(real(home))
    arguments = []
    for path in sorted(shown):
        arguments += ["--ro-bind", path, path]
    covered = {*shown, *walls.writable, "/dev", "/proc"}
    links = dict(link for path in (*walls.shown, home) for link in links_to(path))
    for link, target in links.items():
        if not _is_in(link, covered):
            arguments += ["--symlink", target, link]
    if (
        is_exposed and os.access(home, os.W_OK) and real(home) != "/"
    ):  # As at /opt/app or /usr/home.
        arguments += ["--tmpfs", real(home)]
        for path in {real(path) for path in walls.shown if os.path.exists(path)}:
            arguments += ["--ro-bind", path, path] if within(path, real(home)) else []
    elif os.path.isdir(home) and not _is_in(real(home), covered):
        arguments += ["--dir", real(home)]
    return arguments


def _is_in(path: str, places: set[str]) -> bool:
    while path and path not in places:
        path = path.rpartition("/")[0]
    return bool(path) or "/" in places


def _topmost(paths: set[str]) -> set[str]:
    return {p for p in paths if p == "/" or not _is_in(p.rpartition("/")[0], paths)}


def _mount_point(path: str) -> str | None:
    """The path, or the folder above it that a sandbox cannot enter. None if it is absent."""
    found = reach(path)
    if found and os.geteuid() == 0:  # In a sandbox, root has no more rights than an owner.
        groups = {os.getegid(), *os.getgroups()}
        with suppress(OSError):
            for folder in reversed(Path(found).parents):
                status = folder.stat()
                if status.st_uid and not status.st_mode & (0o10 if status.st_gid in groups else 1):
                    return str(folder)
    return found


def _locked_folder(path: str) -> str | None:
    """The folder of an absent path, if it takes no stand-in and yet a `chmod` would open it."""
    folder = str(Path(path).parent)
    with suppress(OSError):
        if not os.access(folder, os.W_OK) and os.stat(folder).st_uid == os.geteuid():
            return folder
    return None


def _stands_in(path: str) -> bool:
    """Whether an empty folder can be mounted for an absent one."""
    can_make = os.access(f"{Path(path).parent}/", os.W_OK) and not os.path.islink(path)
    return path.endswith(("/.norma", "/hooks")) and can_make


def _sockets() -> set[str]:
    """A read-only mount does not stop a connection to a daemon, which would act for the command."""
    with open("/proc/net/unix", errors="surrogateescape") as table:
        names = {row[row.index(" /") + 1 : -1] for row in table if " /" in row}
    names |= {"/var/run/docker.sock", os.environ.get("SSH_AUTH_SOCK", "")}
    found = {real(name) for name in names if os.path.exists(name) and Path(name).is_socket()}
    return {path for path in found if _mount_point(path) == path}


def profile(walls: Walls) -> str:
    """A Seatbelt profile, in which the last rule that matches wins.

    It cannot put one file in another's place, so a file that has a copy is unreadable.
    """

    def rule(verdict: str, paths: list[str]) -> str:
        filters = "".join(f" (subpath {json.dumps(p, ensure_ascii=False)})" for p in paths)
        return f"({verdict}{filters})" if paths else ""

    return "".join(
        [
            "(version 1)(allow default)(deny file-write*)(deny appleevent-send)(deny lsopen)",
            '(allow file-write* (regex #"^/dev/(null|zero|ptmx|tty.*|fd/.*|std(out|err))$"))',
            '(deny file-read-data)(allow file-read-data (literal "/"))',
            rule("allow file-read-data", sorted(set(map(real, walls.shown)))),
            rule("allow file-read-data file-write*", walls.writable),
            rule("deny file-write*", walls.read_only),
            rule("deny file-read-data file-write*", [*walls.copies, *walls.hidden]),
            "" if walls.network else "(deny network*)",
        ]
    )
