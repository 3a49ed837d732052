"""The usual `mcpServers` JSON, and other clients' dialects of it.

| Key of an entry | Meaning |
|---|---|
| `command`, `args`, `cwd` | A program to start. On Windows this needs WSL. |
| `env` | Its variables. It inherits only `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`. |
| `url`, `headers` | A server over streamable HTTP. Add `"type": "sse"` for the older transport. |
| `oauth` | How to log in, as below. `false` turns that off. |
| `disabled` | Leave the server out. So does `"enabled": false`. |
| `literal` | Do not fill in `${NAME}` and `${NAME:-default}`. |

`${workspaceFolder}` is the root, and `${userHome}` the user's home. An editor's `${input:...}` is
refused. A file may have comments and trailing commas, and 1 MB at most.

| Key of `oauth` | Meaning |
|---|---|
| `issuer`, `clientId`, `clientSecret` | A registered client. Only that issuer is sent the secret. |
| `privateKey`, `algorithm` | A PEM key to sign with in place of a secret, by default with ES256. |
| `grant` | `client_credentials` needs no browser and no `login`. |
| `scopes`, `redirectUri`, `clientMetadataUrl` | As in OAuth. |
| `skipIssuerCheck` | Accept metadata that names another issuer, which MCP forbids. |

| For | Other clients write |
|---|---|
| `mcpServers` | `servers`, `mcp`, `mcp.servers`, `context_servers`; a list of named entries |
| `type` | `transport`, `transportType`; the values `local` and `remote` |
| `command`, `args` | One list in `command`; an object with `path` and `args` |
| `url`, `headers` | `serverUrl` or `httpUrl`, `http_headers` |
| `env`, `cwd` | `environment`, `workingDirectory` |
| Any of these | The same inside a `transport` or `requestInit` object |
| `${NAME}` | `${env:NAME}`, `{env:NAME}` |

Several clients often share one file, so an entry that cannot be used costs only that server. Keys
that only another client knows, such as `envFile` or `alwaysAllow`, do nothing.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ...core.failures import SetupError
from ...core.text import choices, printable
from .. import log
from ..messages import plain_json
from .listing import prefix_of

ServersSource = str | os.PathLike[str] | Mapping[str, Any]

MAX_FILE = 1 << 20
_KINDS = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "remote": "http",
    "sse": "sse",
}
_TOPS = ("mcpservers", "servers", "contextservers", "mcp")
_SYNONYMS = {
    "transport": "type",
    "transporttype": "type",
    "httpurl": "url",
    "serverurl": "url",
    "environment": "env",
    "httpheaders": "headers",
    "workingdirectory": "cwd",
}
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+|input:[\w.-]+)(?::-([^}]*))?\}")
_BARE_VARIABLE = re.compile(r"(?<!\$)\{env:(\w+)\}")


class OAuth(msgspec.Struct, frozen=True, rename="camel"):
    """How to log in to a server: the `oauth` object of its entry."""

    issuer: str | None = None
    """The authorization server that knows `client_id`. Nobody else is sent the secret."""
    client_id: str | None = None
    client_secret: str | None = None
    client_metadata_url: str | None = None
    redirect_uri: str | None = None
    scopes: list[str] | None = None
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    private_key: str | None = None
    """In PEM, to sign with in place of a secret."""
    algorithm: str = "ES256"
    skip_issuer_check: bool = False
    """For a server whose metadata names another issuer than the one that it was fetched from."""


class ServerEntry(msgspec.Struct, frozen=True, rename="camel"):
    """One server. Keys that only other programs know are passed over."""

    type: str = ""
    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool] = {}
    cwd: str = "."
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuth | bool = True
    disabled: bool = False
    enabled: bool = True
    literal: bool = False
    """Whether `${NAME}` is left as it is."""

    @property
    def argv(self) -> list[str]:
        """Its command and arguments, with numbers as text."""
        return [self.command, *map(_text, self.args)]

    @property
    def variables(self) -> dict[str, str]:
        """Its `env`, with numbers and booleans as JSON writes them."""
        return {name: _text(value) for name, value in self.env.items()}

    def expanded(self, variables: Mapping[str, str], root: Path) -> "ServerEntry":
        """With `${NAME}` and `${NAME:-default}` filled in, and the names that editors add."""
        variables = {"workspaceFolder": str(root), "userHome": str(Path.home()), **variables}

        def fill(found: re.Match[str]) -> str:
            if found[1].startswith("input:"):
                raise SetupError(f"only an editor can ask for {found[0]}: use a variable instead")
            if found[2] is None and found[1] not in variables:
                raise SetupError(f"its settings use the variable {found[1]}: set that")
            return variables.get(found[1]) or found[2] or ""

        def walk(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: walk(each) for key, each in value.items()}
            if isinstance(value, list):
                return [walk(each) for each in value]
            if isinstance(value, str):
                return _VARIABLE.sub(fill, _BARE_VARIABLE.sub(r"${\1}", value))
            return value

        return (
            self if self.literal else msgspec.convert(walk(msgspec.to_builtins(self)), ServerEntry)
        )


@dataclass(frozen=True)
class Unusable:
    """An entry that is not understood."""

    problem: str
    """A sentence that names the server and the cause."""


def read_servers(source: ServersSource) -> tuple[dict[str, Any], dict[str, str]]:
    """The servers that can be used, and why each of the others cannot, which is also logged.

    A server is a `ServerEntry`, or an in-process server as it was given.

    Raises:
        SetupError: The source cannot be read, or lists servers of which none can be used.
    """
    servers = _read(source)
    by_prefix: dict[str, str] = {}
    for name in list(servers):
        other = by_prefix.setdefault(prefix_of(name), name)
        if other != name:  # A rule for one would hold for the other.
            alike = Unusable(f"the MCP servers {other!r} and {name!r} are alike: rename one")
            servers[name] = servers[other] = alike
    problems = {name: each.problem for name, each in servers.items() if isinstance(each, Unusable)}
    if problems and len(problems) == len(servers):
        raise SetupError("; ".join(dict.fromkeys(problems.values())))
    for problem in dict.fromkeys(problems.values()):
        log.warning("%s", printable(problem))
    return {name: each for name, each in servers.items() if name not in problems}, problems


def _read(source: ServersSource) -> dict[str, Any]:
    if not isinstance(source, str | os.PathLike | Mapping):
        raise SetupError("MCP servers are given as the path of a JSON file, or as a dict")
    if isinstance(source, Mapping):
        return _servers(source, "", in_process=True)
    try:
        with Path(source).expanduser().open("rb") as file:
            return parse_servers(file.read(MAX_FILE + 1), str(source))
    except OSError as error:
        raise SetupError(f"cannot read {source}: {error.strerror}") from None


def parse_servers(data: bytes, where: str) -> dict[str, Any]:
    """A file's servers by name, each a `ServerEntry` or `Unusable`. Bad JSON is a `SetupError`."""
    import json

    if len(data) > MAX_FILE:
        raise SetupError(f"{where} is over {MAX_FILE >> 20} MB, too large for a list of servers")
    try:
        text = plain_json(data.decode(json.detect_encoding(data)))
        table = json.loads(text if text.strip() else "{}", object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{where} is not valid JSON: {error}") from None
    return _servers(table, f"{where}: ", in_process=False)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if table.setdefault(key, value) is not value:
            raise ValueError(f"{key!r} is given twice")
    return table


def _servers(table: Any, where: str, in_process: bool) -> dict[str, Any]:
    servers: dict[str, Any] = {}
    for name, given in _by_name(table, where).items():
        if in_process and not isinstance(given, Mapping | str | int | float | None):
            servers[name] = given
            continue
        try:
            entry = _entry(given)
        except ValueError as error:
            servers[name] = Unusable(f"{where}the MCP server {name!r} cannot be used: {error}")
            continue
        if not entry.disabled:
            servers[name] = entry
    return servers


def _by_name(table: Any, where: str) -> dict[str, Any]:
    """The entries, from under whichever key a client keeps them."""
    if not isinstance(table, Mapping):
        raise SetupError(where + 'write {"mcpServers": {"NAME": {"command": "..."}}}')
    tops = {key: value for key, value in table.items() if _is_top(key, value)}
    if not tops:
        return dict(table)
    entries: dict[str, Any] = {}
    for key, value in tops.items():
        if isinstance(value, list) and all(isinstance(each, Mapping) for each in value):
            value = {str(each.get("name", n)): each for n, each in enumerate(value, 1)}
        is_final = isinstance(value, Mapping) and _plain(key) != "mcp"
        entries = {**(value if is_final else _by_name(value, where)), **entries}
    return entries


def _is_top(key: Any, value: Any) -> bool:
    word = _plain(str(key))
    if word == "mcp":  # It may be a server's name.
        return isinstance(value, Mapping) and value.keys().isdisjoint({"command", "url", "type"})
    return word in _TOPS


def _in_our_dialect(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = {_plain(str(key)): value for key, value in given.items() if value is not None}
    for key in ("transport", "requestinit", "command"):  # Some keep the rest in one of these.
        if isinstance(fields.get(key), Mapping):
            inner = _in_our_dialect(fields.pop(key))
            if key == "command":
                inner.setdefault("command", inner.get("path", ""))
            fields = inner | fields
    for other, ours in _SYNONYMS.items():
        if other in fields and not fields.get(ours):
            fields[ours] = fields[other]
    match fields.get("command"), fields.get("args", []):
        case [program, *first], [*rest]:
            fields |= {"command": program, "args": first + rest}
    for key in ("env", "headers"):
        if isinstance(fields.get(key), Mapping):
            fields[key] = {name: each for name, each in fields[key].items() if each is not None}
    return fields


def _entry(given: Any) -> ServerEntry:
    if not isinstance(given, Mapping):
        raise ValueError('give it an object with a "command" or a "url"')
    fields = _in_our_dialect(given)
    if fields.get("disabled") is True or fields.get("enabled") is False:
        return ServerEntry(disabled=True)
    entry = msgspec.convert(fields, ServerEntry)
    kind = _KINDS.get(_plain(entry.type or ("stdio" if entry.command else "http")))
    if kind is None:
        raise ValueError(f"{entry.type!r} is not a type: {choices(entry.type, _KINDS.values())}")
    if not (entry.command if kind == "stdio" else entry.url):
        raise ValueError('give it a "command" (for stdio) or a "url" (for http and sse)')
    return replace(entry, type=kind)


def _plain(word: str) -> str:
    return re.sub("[-_ ]", "", word.lower())


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
