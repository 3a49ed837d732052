"""The package registries that the user's own tools are set to use, and the logins for them.

Only the user's variables and files count. A project's own settings could be written by the agent,
so a registry that they name is a host like any other.

They are read once, when first needed:

- pip: `PIP_INDEX_URL`, `PIP_EXTRA_INDEX_URL`, `PIP_FIND_LINKS`, and the user's and the system's
  `pip.conf`.
- uv: `UV_DEFAULT_INDEX`, `UV_INDEX`, their older names, and the user's and the system's `uv.toml`.
- npm and pnpm: `npm_config_registry`, `~/.npmrc` with its scopes, and pnpm's own files.
- Yarn: `YARN_REGISTRY`, `YARN_NPM_REGISTRY_SERVER`, `~/.yarnrc` and `~/.yarnrc.yml`.
- cargo: `CARGO_REGISTRIES_*_INDEX` and `~/.cargo/config.toml`.
- Go: `GOPROXY`, `GOSUMDB`, and what `go env -w` saved.

Norma has no list of public registries. Where no setting names a tool's, it asks the tool, when a
command first wants a host. Cargo and later Yarns do not tell, and a tool that is missing or
installed only in the project is not asked. Their hosts are then like any other, as is one that a
registry redirects to.

A Python or cargo registry may keep its files on another host. Once the registry is allowed, Norma
learns that host from the links on its page for `pip`, or else for its first package, or from its
`config.json`. The rule then covers that host too, which must have a public address and gets no
login.

The proxy adds a registry's login to GET and HEAD requests under the registry's own path, so nothing
can be published with it. It takes logins from a registry's URL, `.npmrc`, `.yarnrc.yml`,
`UV_INDEX_*_PASSWORD` and `.netrc`, but not from a keyring or from cargo's tokens. For such a
registry alone, it ends the command's TLS with a certificate from an authority that it makes for the
session, which `SSL_CERT_FILE` and its kin then name. With `--network` there is no proxy, and so no
login.
"""

import base64
import configparser
import netrc
import os
import re
import threading
import tomllib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ..system.addresses import HostPort
from ..system.logins import Login
from .repository import small_file
from .user_settings import settings_files
from .variables import without_logins

_NAMING = {
    "pip": r"(?P<main>index-url)|extra-index-url|find-links",
    "uv": r"(?P<main>index-url|default-index)|extra-index-url|find-links|index|url",
    "npm": r"(?P<main>registry)|@.+:registry",
    "yarn": r"(?P<main>registry|npm-?registry-?server)|@.+:registry",
    "cargo": r"(?P<main>registry)|(registries-.+-)?index",
    "go": r"(?P<main>goproxy)|gosumdb",
}
"""The settings that name a registry. One that is `main` takes the place of the tool's default."""

_VARIABLES = {
    "pip": "pip_",
    "uv": "uv_",
    "npm": "(?:p?npm_config|corepack_npm)_",
    "yarn": "yarn_",
    "cargo": "cargo_",
    "go": "(?=go)",
}
_URL = re.compile(r"""(?:([\w-]+)=)?(?:sparse\+)?(https?://[^\s,|"']+)""", re.IGNORECASE)
_LINE = re.compile(r"""^[ \t]*"?([^\s#;="]+)"?[ \t]*[= ][ \t]*"?(.*?)"?[ \t]*$""", re.MULTILINE)

_Block = dict[str, str]
"""Settings that belong together: a file's, a section's or a table's."""


class RegistryIndex(NamedTuple):
    """A registry's URL, without its login, and the tool that uses it."""

    tool: str
    url: str


class Registries:
    """What `Network(registries)` allows. A file that its own tool could not read names nothing.

    Args:
        env: The user's variables.
        is_safe: Whether a file of settings is one that the agent cannot have written.
        ask_tool: Gives the URLs that a tool uses by default. It is called only when needed.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        is_safe: Callable[[str], bool],
        ask_tool: Callable[[str], list[str]],
    ) -> None:
        self._ask_tool = ask_tool
        self._named: list[RegistryIndex] = []
        self._unset: list[str] = []
        self._defaults: list[RegistryIndex] | None = None
        self._lock = threading.Lock()
        logins: list[Login] = []
        authorities: list[str] = []
        for tool, files in settings_files(env).items():
            blocks = [_variables(tool, env)]
            blocks += [each for path in files if is_safe(path) for each in _blocks(tool, path, env)]
            named = [each for block in blocks for each in _named(tool, block)]
            if not any(each.is_main for each in named):
                self._unset.append(tool)
            self._named += [RegistryIndex(tool, without_logins(each.url)) for each in named]
            logins += filter(None, (_login(each, env) for each in named))
            for block in blocks:
                logins += _npm_logins(block) if tool == "npm" else []
                authorities += filter(None, map(block.get, ("cert", "cafile")))
        urls = [each.url for each in self._named]
        netrc_file = env.get("NETRC") or str(Path("~/.netrc").expanduser())
        if is_safe(netrc_file):
            logins += _netrc_logins(netrc_file, urls)
        self.configured = frozenset(filter(None, map(HostPort.of, urls)))
        """Those that the user named, which may be private."""
        self.file_hosts: set[HostPort] = set()
        """Those that a registry has been found to keep its files on."""
        self.authorities = tuple(filter(is_safe, map(os.path.expanduser, authorities)))
        """Files of certificates that the tools are told to trust."""
        if any(each.target not in self.configured for each in logins) and "npm" in self._unset:
            urls += ask_tool("npm")  # `npm login` saves one for a registry that no setting names.
        servers = {(HostPort.of(url), url.lower().startswith("https:")) for url in urls}
        self.logins = tuple(each for each in logins if (each.target, each.is_secure) in servers)

    def holds(self, target: HostPort) -> bool:
        """Whether this is one of them. It may call `defaults`."""
        if target in self.configured or target in self.file_hosts:
            return True
        return any(HostPort.of(each.url) == target for each in self.defaults())

    def defaults(self) -> list[RegistryIndex]:
        """Those of the tools that no setting sends elsewhere. The first call blocks to ask them."""
        with self._lock:
            if self._defaults is None:
                with ThreadPoolExecutor() as pool:
                    answers = zip(self._unset, pool.map(self._ask_tool, self._unset), strict=True)
                self._defaults = [
                    RegistryIndex(tool, without_logins(url))
                    for tool, urls in answers
                    for url in urls
                ]
            return self._defaults

    def indexes(self) -> list[RegistryIndex]:
        """Those of a kind that says where its files are. It calls `defaults`."""
        every = [*self._named, *self.defaults()]
        return [each for each in every if each.tool in ("pip", "uv", "cargo")]


class _Named(NamedTuple):
    url: str
    is_main: bool
    label: str
    block: _Block


def _named(tool: str, block: _Block) -> Iterator[_Named]:
    for key, value in block.items():
        if found := re.fullmatch(_NAMING[tool], key):
            is_main = bool(found["main"]) or block.get("default") == "True"
            for label, url in _URL.findall(value):
                yield _Named(url, is_main, label or block.get("name", ""), block)


def _key(name: str) -> str:
    return name if name.startswith("//") else name.lower().replace("_", "-")


def _variables(tool: str, env: Mapping[str, str]) -> _Block:
    found = ((re.match(_VARIABLES[tool], name, re.IGNORECASE), name) for name in env)
    return {_key(name[start.end() :]): env[name] for start, name in found if start}


def _blocks(tool: str, path: str, env: Mapping[str, str]) -> list[_Block]:
    text = "\n".join(small_file(Path(path)).decode("utf-8-sig", "replace").splitlines())
    if not text:
        return []
    if tool in ("npm", "yarn"):
        text = re.sub(r"\$\{(\w+)[^}]*\}", lambda found: env.get(found[1], ""), text)
    with suppress(ValueError, configparser.Error, RecursionError):
        return list(_flattened(_parsed(tool, path, text)))
    return []


def _parsed(tool: str, path: str, text: str) -> Any:
    if tool in ("uv", "cargo"):
        return tomllib.loads(text)
    if tool == "pip":
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        return [dict(section) for section in parser.values()]
    if path.endswith((".yml", ".yaml")):
        import yaml

        with suppress(yaml.YAMLError):
            return yaml.safe_load(text)
        return None
    return dict(_LINE.findall(text))


def _flattened(value: Any) -> Iterator[_Block]:
    if isinstance(value, dict):
        plain = {key: each for key, each in value.items() if not _has_tables(each)}
        yield {_key(str(key)): str(each) for key, each in plain.items()}
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _flattened(each)


def _has_tables(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(each, dict) for each in items)


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode(errors='replace')).decode()}"


def _for_index(url: str, header: str) -> Login | None:
    """A Python index keeps its files beside its `simple` folder."""
    return Login.under(re.sub(r"/\+?simple/?$", "/", url), header)


def _login(named: _Named, env: Mapping[str, str]) -> Login | None:
    """The one in a registry's URL, in uv's variables for it, or beside it in Yarn's settings."""
    if HostPort.of(named.url) is None:
        return None
    parts = urlsplit(named.url)
    prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', named.label.upper())}"
    user = env.get(f"{prefix}_USERNAME") or unquote(parts.username or "")
    password = env.get(f"{prefix}_PASSWORD") or unquote(parts.password or "")
    if user or password:
        return _for_index(named.url, _basic(user, password))
    token = named.block.get("npmauthtoken") or named.block.get("npm-auth-token")
    return Login.under(named.url, f"Bearer {token}") if token else None


def _npm_logins(block: _Block) -> Iterator[Login]:
    """Such a setting names no scheme, so it serves HTTP only where a registry's URL says so."""
    for key, value in block.items():
        place, _, name = key.rpartition(":")
        if not key.startswith("//") or not value:
            continue
        header = {"_authToken": f"Bearer {value}", "_auth": f"Basic {value}"}.get(name)
        if name == "_password":
            with suppress(ValueError):
                password = base64.b64decode(value).decode()
                header = _basic(block.get(f"{place}:username", ""), password)
        if header:
            yield from filter(
                None, (Login.under(f"{s}:{place}", header) for s in ("https", "http"))
            )


def _netrc_logins(path: str, urls: list[str]) -> Iterator[Login]:
    with suppress(OSError, ValueError, netrc.NetrcParseError):
        hosts = netrc.netrc(path).hosts
        for url in urls:
            target = HostPort.of(url)
            if target and target.host in hosts:
                user, _, password = hosts[target.host]
                yield from filter(None, [_for_index(url, _basic(user, password or ""))])
