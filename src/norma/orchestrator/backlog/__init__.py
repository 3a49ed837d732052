"""The tasks of a repository: in Beads where it has that, and otherwise in a file of Norma's."""

from pathlib import Path

from ..folders import state_folder
from .base import Backlog, BacklogError
from .beads import BeadsBacklog
from .builtin import BuiltinBacklog
from .task import Task

__all__ = ["Backlog", "BacklogError", "BeadsBacklog", "Task", "open_backlog"]


def open_backlog(root: Path) -> Backlog:
    if (root / ".beads").is_dir():
        return BeadsBacklog(root)
    return BuiltinBacklog(state_folder(root) / "backlog.db")
