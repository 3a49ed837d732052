"""Codex. It reads no variable for its address, so `-c` gives one to each provider that it has.

The providers keep their names, by which its sessions are resumed, and their logins.
"""

import json
import tomllib
from pathlib import Path
from typing import Any

from ....core.messages import Json
from ...messages import as_object
from ..upstreams import stand_in
from .base import AgentSetup, Pointing, layered, options, parse, read

_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
_NO_DAEMON = "--no-daemon"
"""A server that is already running would ask for it, outside the cap."""


def point(setup: AgentSetup) -> Pointing:
    """Its ACP adapter takes the same settings as JSON, in `CODEX_CONFIG`."""
    home = setup.folder_in("CODEX_HOME", ".codex")
    given = options(setup.arguments, "-c", "--config")
    profiles = [f"{name}.config.toml" for _, name in options(setup.arguments, "-p", "--profile")]
    files = [Path("/etc/codex/config.toml"), *(home / each for each in ("config.toml", *profiles))]
    layers = [read(file, tomllib.loads) for file in files]
    config = layered([*layers, *(_override(text) for _, text in given)])
    keys = [name for name in _KEYS if setup.env.get(name, "").strip()]
    key = keys[0] if keys and not (home / "auth.json").exists() else None
    if setup.is_adapter:
        return _point_adapter(config, key, setup)
    arguments = list(setup.arguments or ())
    after = given[-1][0].stop if given else 0
    for name, url in _urls(config, setup).items():
        arguments[after:after] = ["-c", f"{name}={json.dumps(url)}"]
    if setup.arguments is not None and _NO_DAEMON not in arguments:
        arguments.insert(0, _NO_DAEMON)
    return Pointing({_KEYS[0]: stand_in(setup.env[key].strip())} if key else {}, arguments)


def _point_adapter(config: Json, key: str | None, setup: AgentSetup) -> Pointing:
    """Its asks for titles heed only the provider that it is started with, and that one's table.

    OpenAI's own has none, so it gets one. With `key`, the variable to use for lack of a login, the
    adapter does not log in, which would save the stand-in as the user's key.
    """
    given = parse(setup.env.get("CODEX_CONFIG", ""), json.loads)
    own = layered(_nested(name, value) for name, value in given.items())
    config = layered([config, own])
    urls = layered(_nested(name, url) for name, url in _urls(config, setup).items())
    chosen = str(setup.env.get("MODEL_PROVIDER") or config.get("model_provider") or "openai")
    table = as_object(as_object(layered([config, urls]).get("model_providers")).get(chosen))
    if chosen == "openai":
        chosen = "norma"
        table = {"name": "OpenAI", "base_url": urls["openai_base_url"]}
        table |= {"env_key": key} if key else {"requires_openai_auth": True}
    ours = layered([own, urls, {"model_providers": {chosen: table}} if table else {}])
    return Pointing({"MODEL_PROVIDER": chosen, "CODEX_CONFIG": json.dumps(ours)})


def _urls(config: Json, setup: AgentSetup) -> dict[str, str]:
    """The proxy's address for each provider, by the name of its setting."""
    urls = {"openai_base_url": setup.url("openai", config.get("openai_base_url"))}
    for name, each in as_object(config.get("model_providers")).items():
        provider = as_object(each)
        if "." not in name and "aws" not in provider and provider.keys() & {"name", "base_url"}:
            keys = [str(provider["env_key"])] if provider.get("env_key") else []
            url = setup.url("openai", provider.get("base_url"), keys)
            urls[f"model_providers.{name}.base_url"] = url
    return urls


def _override(text: str) -> Json:
    """A value that is not TOML is taken as text."""
    key, _, value = text.partition("=")
    return _nested(key.strip(), parse(f"v={value}", tomllib.loads).get("v", value.strip()))


def _nested(key: str, value: Any) -> Json:
    first, dot, rest = key.partition(".")
    return {first: _nested(rest, value) if dot else value}
