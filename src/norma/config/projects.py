"""Finding the project that a folder is in, and the projects around that one.

It is the nearest folder, from this one upwards, that has a `.git` or a `.norma`. The search stops
below the home folder and `GIT_CEILING_DIRECTORIES`, and at another user's project. If it finds
none, the project is the folder itself. The agent works from the project's root, and is told where
the user is. The paths in `--allow` and `--deny`, and `--verify` commands, start from the user's
folder.

`--dir` makes just that folder the project. However it was chosen, the projects around it still
restrict it, as a repository does its submodule. Their deny and ask rules, their limits where
tighter, and their `AGENTS.md` apply. Nothing that they grant does.
"""

import os
import stat
from pathlib import Path

from .files import project_root

_MARKS = (".git", ".norma")


def find_project(start: str | os.PathLike[str] = ".") -> Path:
    """The nearest folder, from `start` upwards, that has a `.git` or a `.norma`; else `start`.

    As git does, it does not climb into `GIT_CEILING_DIRECTORIES` or take another user's folder.
    Raises `SetupError` if `start` is not a folder.
    """
    here = project_root(start)
    listed = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    ceilings = {Path(each).resolve() for each in listed if Path(each).is_absolute()}
    if _is_project(here):
        return here
    for folder in _above(here):
        if folder in ceilings:
            break
        if _is_project(folder):
            return folder if _is_own(folder) else here
    return here


def enclosing_projects(root: Path) -> list[Path]:
    """Those above a real path, outermost first, such as the repository that has a submodule."""
    return [each for each in reversed(root.parents) if _is_project(each) and not _is_public(each)]


def _above(folder: Path) -> list[Path]:
    """Nearest first. A repository of dotfiles must not make all of a home folder the project."""
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 - Path's may raise.
    return [each for each in folder.parents if not home.is_relative_to(each)]


def _is_project(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKS)


def _is_public(folder: Path) -> bool:
    """Whether it is like /tmp, where anyone could have left a mark."""
    return bool(folder.stat().st_mode & stat.S_ISVTX)


def _is_own(folder: Path) -> bool:
    return not hasattr(os, "geteuid") or folder.stat().st_uid == os.geteuid()
