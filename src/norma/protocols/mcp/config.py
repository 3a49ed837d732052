"""The usual `mcpServers` JSON."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from ...core.failures import SetupError
from ...core.text import choices

Source = str | os.PathLike[str] | Mapping[str, Any]

MAX_FILE = 1 << 20
_KINDS = {
    "stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse",
}  # fmt: skip
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+|input:[\w.-]+)(?::-([^}]*))?\}")
# Editors let these files have comments and trailing commas.
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[}\]])', re.S)


class OAuth(msgspec.Struct, frozen=True, rename="camel"):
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


class Entry(msgspec.Struct, frozen=True, rename="camel"):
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
        return [self.command, *map(_text, self.args)]

    @property
    def variables(self) -> dict[str, str]:
        return {name: _text(value) for name, value in self.env.items()}

    def expanded(self, variables: Mapping[str, str], root: Path) -> "Entry":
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
            return _VARIABLE.sub(fill, value) if isinstance(value, str) else value

        return self if self.literal else msgspec.convert(walk(msgspec.to_builtins(self)), Entry)


def read_servers(source: Source) -> dict[str, Any]:
    """By name: an `Entry`, or an in-process server as it was given."""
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
    import json

    if len(data) > MAX_FILE:
        raise SetupError(f"{where} is over {MAX_FILE >> 20} MB, too large for a list of servers")
    try:
        text = data.decode(json.detect_encoding(data))
        text = _COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
        text = _LAST_COMMA.sub(lambda found: found[1] or " ", text)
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
    if isinstance(table, Mapping):
        tops = [key for key in table if _plain(str(key)) in ("mcpservers", "servers")]
        table = table[tops[0]] if tops else table
    if not isinstance(table, Mapping):
        raise SetupError(where + 'write {"mcpServers": {"NAME": {"command": "..."}}}')
    servers = {}
    for name, given in table.items():
        if in_process and not isinstance(given, Mapping | str | int | float | None):
            servers[name] = given
            continue
        try:
            entry = _entry(given)
        except ValueError as error:
            raise SetupError(f"{where}the MCP server {name!r} cannot be used: {error}") from None
        if not entry.disabled:
            servers[name] = entry
    return servers


def _entry(given: Any) -> Entry:
    if not isinstance(given, Mapping):
        raise ValueError('give it an object with a "command" or a "url"')
    fields = {str(key).lower(): value for key, value in given.items() if value is not None}
    for other in ("httpurl", "serverurl"):
        fields["url"] = fields.get("url") or fields.get(other, "")
    entry = msgspec.convert(fields, Entry)
    entry = replace(entry, disabled=entry.disabled or not entry.enabled)
    kind = _KINDS.get(_plain(entry.type or ("stdio" if entry.command else "http")))
    if kind is None:
        raise ValueError(f"{entry.type!r} is not a type: {choices(entry.type, _KINDS.values())}")
    if not (entry.disabled or (entry.command if kind == "stdio" else entry.url)):
        raise ValueError('give it a "command" (for stdio) or a "url" (for http and sse)')
    return replace(entry, type=kind)


def _plain(word: str) -> str:
    return re.sub("[-_ ]", "", word.lower())


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
