"""The user's settings for git and package managers, as a sandbox shows them: without logins."""

# Long lists read better as words.
# ruff: noqa: SIM905

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..core.secret_names import looks_secret
from ..system.git import Git, GitTooSlow
from .paths import is_steady, real
from .repository import small_file
from .variables import without_logins

_FILES = {
    "pip": """
        $PIP_CONFIG_FILE $XDG_CONFIG_HOME/pip/pip.conf ~/.pip/pip.conf /etc/pip.conf
        /etc/xdg/pip/pip.conf
    """,
    "uv": "$UV_CONFIG_FILE $XDG_CONFIG_HOME/uv/uv.toml /etc/uv/uv.toml",
    "npm": """
        $NPM_CONFIG_USERCONFIG $npm_config_userconfig $NPM_CONFIG_GLOBALCONFIG ~/.npmrc /etc/npmrc
        /usr/etc/npmrc /usr/local/etc/npmrc $XDG_CONFIG_HOME/pnpm/rc $XDG_CONFIG_HOME/pnpm/auth.ini
        $XDG_CONFIG_HOME/pnpm/config.yaml
    """,
    "yarn": "~/.yarnrc ~/.yarnrc.yml",
    "cargo": "$CARGO_HOME/config.toml $CARGO_HOME/config",
    "go": "$GOENV $XDG_CONFIG_HOME/go/env",
}
_OTHER_FILES = """
    ~/.condarc ~/.mambarc ~/.conda/.condarc $XDG_CONFIG_HOME/mise/config.toml
    $XDG_CONFIG_HOME/pypoetry/config.toml
"""
_USUAL_FOLDERS = {"$XDG_CONFIG_HOME": "~/.config", "$CARGO_HOME": "~/.cargo"}
_SETS_PROXY = re.compile(r"\s*(https?[-_]?|no[-_]?)?proxy\s*[=: ]", re.IGNORECASE)
_GIT_SECTIONS = """
    user author committer core init alias safe filter diff merge pull push fetch rebase commit tag
    gpg branch status log format apply blame grep rerere submodule protocol url feature index advice
""".split()
_GIT_FILES = ("core.attributesfile", "core.hookspath", "commit.template", "init.templatedir")


class GitSettings(NamedTuple):
    """The user's own settings for git."""

    pairs: list[tuple[str, str]]

    @classmethod
    def read(cls, root: str) -> "GitSettings":
        """As they apply in a project, with the files that they include. This blocks."""
        pairs = []
        with suppress(GitTooSlow):
            fields = (Git(root).query("config", "--list", "--show-scope", "-z") or "").split("\0")
            for scope, entry in zip(fields[::2], fields[1::2], strict=False):
                key, has_value, value = entry.partition("\n")
                is_listed = key.partition(".")[0] in _GIT_SECTIONS and key == without_logins(key)
                if scope == "global" and is_listed and not looks_secret(key.rpartition(".")[2]):
                    pairs.append((key, without_logins(value) if has_value else "true"))
        return cls(pairs)

    @property
    def files(self) -> list[str]:
        """What they name, such as a folder of hooks."""
        paths = (os.path.expanduser(value) for key, value in self.pairs if key in _GIT_FILES)  # noqa: PTH111
        return [path for path in paths if path.startswith("/")]

    def ignoring(
        self, names: Iterable[str], env: Mapping[str, str], is_writable: Callable[[str], bool]
    ) -> bytes:
        """The user's ignore file, with these further paths from the top of the work tree."""
        usual = f"{env.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
        own = os.path.expanduser(dict(self.pairs).get("core.excludesfile", usual))  # noqa: PTH111
        more = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in names if "\n" not in name)
        start = small_file(Path(own)) if is_steady(own, is_writable) else b""
        return start + os.fsencode("".join(f"\n{line}" for line in more))

    def text(self, changes: Mapping[str, str]) -> bytes:
        """As one config file, with `changes` last."""
        lines = []
        for key, value in [*self.pairs, *changes.items()]:
            section, _, rest = key.partition(".")
            part, _, name = rest.rpartition(".")
            heading = f"{section} {_quoted(part)}" if part else section
            lines.append(f"[{heading}]\n\t{name} = {_quoted(value)}\n")
        return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def settings_files(env: Mapping[str, str]) -> dict[str, list[str]]:
    """Where each package manager that can name a registry looks for the user's settings."""
    return {tool: _located(names, env) for tool, names in _FILES.items()}


def cargo_settings(env: Mapping[str, str]) -> str | None:
    """The file of the user's settings for cargo, if there is one."""
    return next(filter(os.path.isfile, _located(_FILES["cargo"], env)), None)


def _located(names: str, env: Mapping[str, str]) -> list[str]:
    paths = []
    for name in names.split():
        start, slash, rest = name.partition("/")
        if start.startswith("$"):
            start = env.get(start[1:]) or _USUAL_FOLDERS.get(start, "")
        start = re.sub("^~", lambda _: real(str(Path.home())), start)
        paths.append(start + slash + rest)
    return [path for path in paths if path.startswith("/")]


def package_settings(env: Mapping[str, str], *, proxied: bool) -> Iterator[tuple[str, bytes]]:
    """Each file of settings that the user has, and what it says apart from logins.

    If `proxied`, the user's own proxy is left out too, as a command cannot reach it.
    """
    for path in _located(" ".join([*_FILES.values(), _OTHER_FILES]), env):
        if text := os.fsdecode(small_file(Path(path))):
            lines = [line for line in text.splitlines(True) if not _sets_secret(line)]
            lines = [line for line in lines if not (proxied and _SETS_PROXY.match(line))]
            yield path, os.fsencode(without_logins("".join(lines)))


def _sets_secret(line: str) -> bool:
    names = re.findall(r"""([\w-]+)["']?\s*[=:]""", line)
    return any(looks_secret(name) or name in ("key", "npmAuthIdent") for name in names)
