"""opencode. The config in `OPENCODE_CONFIG_CONTENT` outranks its files."""

import json
import re
from pathlib import Path
from typing import Any

from ....core.messages import Json
from ...messages import as_object
from .base import AgentSetup, Pointing, jsonc, layered, parse, read

_CONTENT = "OPENCODE_CONFIG_CONTENT"
_BUILT_IN = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}
_VERSIONS = {"anthropic": "/v1", "gemini": "/v1beta"}
_VARIABLE = re.compile(r"\{env:([^}]+)\}")


def point(setup: AgentSetup) -> Pointing:
    """A provider that is named in its config is offered, so only those in use are named."""
    content = parse(setup.env.get(_CONTENT, ""), jsonc)
    config = layered([*(read(file, jsonc) for file in _files(setup)), content])
    logins = read(setup.folder_in("XDG_DATA_HOME", ".local/share") / "opencode/auth.json", jsonc)
    providers: Json = {
        id: {}
        for id, name in _BUILT_IN.items()
        if id in logins or setup.upstreams.by_name[name].keys
    }
    ours = {}
    for id, provider in (providers | as_object(config.get("provider"))).items():
        if url := _url(id, as_object(provider), setup):
            ours[id] = {"options": {"baseURL": url}}
    arguments = list(setup.arguments or ())
    if not ours:
        return Pointing(arguments=arguments)
    whole = json.dumps(layered([content, {"provider": ours}]))
    return Pointing({_CONTENT: whole}, arguments)


def _url(id: str, provider: Json, setup: AgentSetup) -> str | None:
    settings, package = as_object(provider.get("options")), str(provider.get("npm", id))
    real = _filled(settings.get("baseURL") or provider.get("api"), setup)
    if not (real or id in _BUILT_IN) or re.search("bedrock|vertex|azure", package):
        return None
    speaks = next((name for word, name in _BUILT_IN.items() if word in package), "openai")
    keys = _VARIABLE.findall(str(settings.get("apiKey")))
    return setup.url(speaks, real, keys) + _VERSIONS.get(speaks, "")


def _filled(text: Any, setup: AgentSetup) -> str:
    return _VARIABLE.sub(lambda found: setup.env.get(found[1], ""), str(text or ""))


def _files(setup: AgentSetup) -> list[Path]:
    def named(*folders: Path) -> list[Path]:
        return [each / f"opencode.{kind}" for each in folders for kind in ("json", "jsonc")]

    users = setup.folder_in("XDG_CONFIG_HOME", ".config") / "opencode"
    chosen = [Path(path) for path in [setup.env.get("OPENCODE_CONFIG")] if path]
    folders = [each / ".opencode" for each in (*setup.project, setup.home)]
    folders += [Path(path) for path in [setup.env.get("OPENCODE_CONFIG_DIR")] if path]
    return [users / "config.json", *named(users), *chosen, *named(*setup.project, *folders)]
