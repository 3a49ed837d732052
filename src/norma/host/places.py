"""Where a project's host keeps its things. None of them is in the project."""

import hashlib
import os
from pathlib import Path

from ..core.failures import SetupError
from ..system.paths import Paths


class Places:
    def __init__(
        self, root: str | os.PathLike[str], data: str | os.PathLike[str] | None = None
    ) -> None:
        self.root = Path(root).expanduser().resolve()
        if not (os.fspath(root) and self.root.is_dir()):
            raise SetupError(f"{os.fspath(root)!r} is not a folder: give the project's root")
        self.key = hashlib.sha256(os.fsencode(self.root)).hexdigest()[:10]
        self.data = Path(data or Paths("norma").data).expanduser().resolve()
        self.queue = self.data / "hosts" / f"{self.key}.db"
        self.token = self.queue.with_suffix(".token")
        self.socket = Paths("norma").runtime / "hosts" / f"{self.key}.sock"

    def session_id(self, name: str) -> str:
        """Projects share a journal, and each has a session called main."""
        return f"{name}@{self.key}"
