"""What names a workspace, and where its host keeps things. None of them is in the project."""

import hashlib
import os
import re
from pathlib import Path

from ..core.failures import SetupError
from ..core.text import one_line
from ..system.paths import Paths


def digest(name: str) -> str:
    """Ten hex digits that stand for a name in file names and ids."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:10]


def session_id(name: str, workspace: str) -> str:
    """What the journal calls a session. Workspaces share it, and each has one called main."""
    return f"{name}@{digest(workspace)}"


def is_url(workspace: str) -> bool:
    """Whether a workspace is a git address, as `scheme://...` or `user@host:...`, and no folder."""
    return bool(re.match(r"[a-z][a-z+]*://|\w[\w.-]*@[\w.-]+:", workspace, re.I))


def workspace_name(given: str | os.PathLike[str]) -> str:
    """The one spelling of a git URL or a folder."""
    url = given.strip() if isinstance(given, str) else ""
    if not is_url(url):
        return str(_folder(given, "give a folder or a git URL"))
    if re.match(r"https?://[^/]*@|[^/]*//[^/]*:[^/]*@", url, re.I):
        raise SetupError("an agent could read the workspace's URL: use a git credential helper")
    if not url.isprintable() or len(url) > 2000:
        raise SetupError("a workspace's URL is one line of at most 2,000 characters")
    return url.rstrip("/")


def _folder(given: str | os.PathLike[str], advice: str) -> Path:
    path = os.path.expanduser(given)  # noqa: PTH111
    if not os.path.isdir(path):  # noqa: PTH112
        raise SetupError(f"{one_line(repr(os.fspath(given)))} is not a folder: {advice}")
    return Path(path).resolve()


class Places:
    """A project's folder, and the paths of its host's queue, token and socket.

    `workspace` is what `root` stands for, if that is more than a folder of this machine.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        data: str | os.PathLike[str] | None = None,
        workspace: str = "",
    ) -> None:
        self.root = _folder(root, "give the project's root")
        self.workspace = workspace or str(self.root)
        self.key = digest(str(self.root))
        self.data = Path(data or Paths("norma").data).expanduser().resolve()
        self.queue = self.data / "hosts" / f"{self.key}.db"
        self.token = self.queue.with_suffix(".token")
        self.socket = Paths("norma").runtime / "hosts" / f"{self.key}.sock"

    def session_id(self, name: str, workspace: str = "") -> str:
        """What the journal calls a session of this workspace, or of another."""
        return session_id(name, workspace or self.workspace)
