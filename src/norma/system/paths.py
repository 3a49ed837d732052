"""Where an application keeps a user's files."""

import os
import re
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

Fallback = Literal["state", "temp"] | Callable[[], str | os.PathLike[str]]

SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin")


def system_program(name: str, search_path: str | None = None) -> str | None:
    """Find a program on the `PATH`, in the system's own folders before any other.

    A project's `.venv/bin` often comes first there, and a command can put any program in it.
    """
    folders = (os.environ.get("PATH", os.defpath) if search_path is None else search_path).split(
        ":"
    )
    folders.sort(key=lambda each: each not in SYSTEM_FOLDERS)
    return shutil.which(name, path=":".join(filter(os.path.isabs, folders)))


class Paths:
    """The user's folders for one application.

    The XDG variables are obeyed when they hold an absolute path; otherwise each system's own
    convention is.

    Asking for a folder creates nothing. `runtime` is under `XDG_RUNTIME_DIR`. Without that,
    `runtime_fallback` chooses: "state" for the same as `state`, "temp" for `$TMPDIR/<app>-<uid>`,
    or a function that gives a path.
    """

    def __init__(self, app: str, *, runtime_fallback: Fallback = "state") -> None:
        if app.strip() in ("", ".", "..") or Path(app).name != app:
            raise ValueError(f"{app!r} cannot name an application: give one plain folder name")
        if runtime_fallback not in ("state", "temp") and not callable(runtime_fallback):
            raise ValueError(
                f'runtime_fallback= takes "state", "temp" or a function, not {runtime_fallback!r}'
            )
        self.app, self._fallback = app, runtime_fallback

    @property
    def config(self) -> Path:
        """The folder for settings that the user edits."""
        return self._user("config")

    @property
    def data(self) -> Path:
        """The folder for what must be kept, and could not be made again."""
        return self._user("data")

    @property
    def state(self) -> Path:
        """The folder for what lasts between starts but matters less, such as logs."""
        return self._user("state")

    @property
    def cache(self) -> Path:
        """The folder for what can be deleted and made again."""
        return self._user("cache")

    @property
    def runtime(self) -> Path:
        """For sockets and locks. Only the "temp" fallback is made by asking for it.

        Another user could get to that one first, which raises `PermissionError`.
        """
        if (base := Path(os.environ.get("XDG_RUNTIME_DIR", ""))).is_absolute():
            return base / self.app
        if callable(self._fallback):
            return Path(self._fallback())
        if self._fallback == "state":
            return self.state
        import tempfile

        user = f"-{os.geteuid()}" if hasattr(os, "geteuid") else ""
        return private_dir(Path(tempfile.gettempdir(), self.app + user))

    def _user(self, kind: str) -> Path:
        from platformdirs import PlatformDirs

        return Path(getattr(PlatformDirs(self.app, appauthor=False), f"user_{kind}_dir"))


def private_dir(path: str | os.PathLike[str]) -> Path:
    """Make a folder that only this user can enter, or tighten the one that is there.

    Raises `PermissionError` for a link or for another user's folder.
    """
    folder = Path(path)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = folder.lstat()
    if stat.S_ISLNK(found.st_mode):
        raise PermissionError(f"{folder} is a link, so it may not be private: make it a folder")
    if hasattr(os, "geteuid"):
        if found.st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user: remove it, or name another")
        if stat.S_IMODE(found.st_mode) != 0o700:
            folder.chmod(0o700)
    return folder


def with_root(text: str, old: Path, new: str | Path) -> str:
    """The text, with each path at or below `old` moved to `new`.

    Moving `/repo` leaves `/repo-docs`, `/repo.bak` and `/other/repo` as they are.
    """
    whole = rf"(?<![\w.~-]){re.escape(str(old))}(?![\w-]|[.+@~]\w)"
    return re.sub(whole, lambda _: str(new), text)


def remove_tree(folder: Path) -> None:
    """Delete a folder with all it holds, even the read-only folders that package managers leave."""
    try:
        shutil.rmtree(folder)
    except PermissionError:
        pending = [folder]
        for each in pending:
            with suppress(OSError):
                if stat.S_ISDIR(each.lstat().st_mode):
                    each.chmod(0o700)
                    pending += each.iterdir()
        shutil.rmtree(folder, ignore_errors=True)  # All that can go, if some is another user's.
        if folder.exists():
            shutil.rmtree(folder)
