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
    adapters = parse(setup.env.get("CODEX_CONFIG", ""), json.loads) if setup.is_adapter else {}
    profiles = [f"{name}.config.toml" for _, name in options(setup.arguments, "-p", "--profile")]
    files = [Path("/etc/codex/config.toml"), *(home / each for each in ("config.toml", *profiles))]
    layers = [read(file, tomllib.loads) for file in files]
    layers += [_nested(key, value) for key, value in adapters.items()]
    layers += [_override(text) for _, text in given]
    config = layered(layers)
    urls = _urls(config, setup)
    key = next((name for name in _KEYS if setup.env.get(name, "").strip()), None)
    needs_key = key is not None and not (home / "auth.json").exists()
    if setup.is_adapter:
        ours = layered(
            [*map(_nested, adapters, adapters.values()), *map(_nested, urls, urls.values())]
        )
        provider = setup.env.get("MODEL_PROVIDER") or config.get("model_provider") or "openai"
        variables = {}
        if needs_key and provider == "openai":
            # To log in, the adapter would save the stand-in as the user's key.
            own = {"name": "OpenAI", "base_url": urls["openai_base_url"], "env_key": key}
            ours = layered([ours, {"model_providers": {"norma": own}}])
            variables["MODEL_PROVIDER"] = "norma"
        return Pointing(variables | {"CODEX_CONFIG": json.dumps(ours)})
    arguments = list(setup.arguments or ())
    after = given[-1][0].stop if given else 0
    arguments[after:after] = [
        word for name, url in urls.items() for word in ("-c", f"{name}={json.dumps(url)}")
    ]
    if setup.arguments is not None and _NO_DAEMON not in arguments:
        arguments.insert(0, _NO_DAEMON)
    if key is not None and needs_key:
        return Pointing({_KEYS[0]: stand_in(setup.env[key].strip())}, arguments)
    return Pointing(arguments=arguments)


def _urls(config: Json, setup: AgentSetup) -> dict[str, str]:
    """The proxy's address for each provider, by the name of its setting."""
    urls = {"openai_base_url": setup.url("openai", config.get("openai_base_url"))}
    for name, each in as_object(config.get("model_providers")).items():
        provider = as_object(each)
        if "." not in name and "aws" not in provider and provider.get("name"):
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
