"""Which files hold secrets, and where a project has them.

Reading one needs approval, the sandbox shows a masked copy of it, and its values are masked.

- Some count by name: `.env`, `.env.*`, `*.env`, `.envrc`, `.netrc`, `.pgpass`, `.pypirc`, `id_rsa`
  and its kin, `*.p12`, `*.tfstate`, `secrets.yaml`, `credentials.json` and the like.
- Some count if they hold a private key or a login: `*.pem`, `*.key`, a service account's JSON and
  `.npmrc`.
- `*.pub` never counts, nor does a name with `example`, `sample`, `template`, `dist` or `default`.

Only an allow rule that speaks of the file's name stands in for the approval, such as
`Read(tests/**/*.pem)`: `Read`, `Read(src/**)` and `Bash` do not. The sandbox does not replace a
file that git tracks, as git would commit the masks.

The search for them starts at the root, and skips installed packages. It ends after 2,000 names, or
after 500,000 once a run uses a file tool or a command.
"""

# Every call is judged, and pathlib is several times slower on these strings.
# ruff: noqa: PTH112, PTH113

import os
import re
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from ..system.git import Git, GitTooSlow
from .paths import TooMany, alternatives, real, within
from .pattern import PathPattern
from .repository import small_file
from .spellings import path_readings

MAX_SEARCHED = 500_000
"""Names that a search looks at, nearest the top first."""

_NEAR_THE_TOP = 2000

_SURE = (
    r"\.env(?:[._-][^/]*)?|[^/]+\.env|\.envrc|\.flaskenv|\.dev\.vars|\.secrets|[._]netrc|\.pgpass"
    r"|\.git-credentials|\.pypirc|\.htpasswd|\.vault[-_](?:token|pass[^/.]*)|master\.key"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_[^/.]*)?|[^/]+\.(?:p12|pfx|jks|keystore|ppk|kdbx)"
    r"|[^/]+\.tfstate(?:\.backup)?|\.?secrets?\.(?:toml|json|ya?ml|ini|env|tfvars)"
    r"|\.?credentials(?:\.json|\.toml)?|client_secret[^/]*\.json"
)
_LIKELY = (
    r"[^/]+\.(?:pem|key|p8)|[^/]*(?:service[-_]?account|adminsdk|key)[^/]*\.json"
    r"|\.npmrc|\.yarnrc\.yml|\.my\.cnf"
)
"""These are as often certificates or plain settings, so their content decides."""
_SURE_NAME = re.compile(_SURE, re.I)
_LIKELY_NAME = re.compile(_LIKELY, re.I)
_ANY_PATH = re.compile(rf"(?>.*/)(?:{_SURE}|{_LIKELY})\Z", re.I | re.S)
_NO_VALUES = re.compile(
    r"(^|[._-])(examples?|samples?|template|tmpl|tpl|dist|defaults?|schema)([._-]|$)"
    r"|\.(pub|md|py|[cm]?[jt]s)$",
    re.I,
)
_SECRET_CONTENT = re.compile(
    rb"PRIVATE KEY( BLOCK)?-----|\A[0-9a-f]{32,}\s*\Z"
    rb"|(_auth|authToken|password)\s*[=:]\s*+(?![\"']?\$)\S",
    re.I,
)
_OTHERS_CODE = frozenset((".git", ".norma", "node_modules", "site-packages", "__pycache__"))


def is_named_secret(path: str) -> bool:
    """Whether its name alone says so, as that of `.env` does and that of `.env.example` not."""
    name = path.rpartition("/")[2]
    return bool(_SURE_NAME.fullmatch(name)) and not _NO_VALUES.search(name)


def is_secret_file(path: str) -> bool:
    """Whether an absolute path is, or would be, a file of secrets."""
    if is_named_secret(path):
        return not os.path.isdir(path)  # A virtual environment is often called .env.
    name = path.rpartition("/")[2]
    if not _LIKELY_NAME.fullmatch(name) or _NO_VALUES.search(name):
        return False
    return bool(_SECRET_CONTENT.search(small_file(Path(path))))


def singles_out(glob: str, path: str) -> bool:
    """Whether a pattern that covers a file also speaks of its name, as `src/**` does not."""
    globs = (one for each in path_readings(glob, False) for one in alternatives(each))
    names = [re.sub(r"\\(.)", r"\1", each.rpartition("/")[2]) for each in globs]
    name = path.rpartition("/")[2]
    return any(each == name or (each.strip("*") and fnmatchcase(name, each)) for each in names)


class SecretFiles:
    """Finds those in some folders. A folder is listed again only after it changes."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = folders
        self._top = PathPattern(_ANY_PATH, ((folders[0], 1),), only_files=True)
        everywhere = tuple((folder, float("inf")) for folder in dict.fromkeys(folders))
        self._all = PathPattern(_ANY_PATH, everywhere, _OTHERS_CODE, only_files=True)
        self._tracked: dict[str, bool] = {}
        self._lock = threading.Lock()

    def holds(self, path: str) -> bool:
        """Whether a real path is in one of the folders."""
        return any(within(path, folder) for folder in self._folders)

    def at_top(self) -> list[str]:
        """Those in the first folder itself. This takes microseconds."""
        return _secret_among(self._top)

    def everywhere(self) -> list[str]:
        """Those at any depth, except among installed packages. This blocks."""
        with self._lock:
            return _secret_among(self._all)

    def under(self, folder: str, limit: int) -> list[str]:
        """Those among the first `limit` names in one folder, and below it."""
        return _secret_among(self._all, folder, limit)

    def untracked(self, paths: Iterable[str]) -> list[str]:
        """Those that git did not track when they were first seen. This blocks.

        The answer is kept, or a command could uncover a file by having git track it.
        """
        return [path for path in paths if not self._was_tracked(path)]

    def look_again(self, path: str) -> None:
        """Forget whether git tracks a file, as a command has leave to change that."""
        self._tracked.pop(path, None)

    def _was_tracked(self, path: str) -> bool:
        if path not in self._tracked:
            folder, _, name = real(path).rpartition("/")
            try:
                listed = Git(folder or "/").query("ls-files", "--", f":(literal){name}")
            except GitTooSlow:
                return False
            self._tracked[path] = bool(listed)
        return self._tracked.get(path, False)


def near_the_top(root: str) -> list[str]:
    """Those among a folder's first few thousand names, as they were within the last ten seconds.

    This is quick enough for a run that opens no file, even if its root is all of a disk.
    """
    return _near_the_top(root, int(time.monotonic() / 10))


@lru_cache(maxsize=64)
def _near_the_top(root: str, when: int) -> list[str]:
    return SecretFiles([root]).under(root, _NEAR_THE_TOP)


def _secret_among(pattern: PathPattern, under: str = "/", limit: int = MAX_SEARCHED) -> list[str]:
    found: dict[str, None] = {}
    with suppress(TooMany):
        for path in pattern.search(under, limit):
            if os.path.isfile(path) and is_secret_file(path):
                found[path] = None
    return sorted(found)
