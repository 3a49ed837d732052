"""aider. Its `.env` files outrank its variables, and it reads that of `--env-file` last."""

import json
import shutil
from typing import Any

from ..upstreams import PROVIDERS, address_in, url_variables
from .base import AgentSetup, Pointing, env_file, layered, options, read

_OPTION = "--openai-api-base"


def point(setup: AgentSetup) -> Pointing:
    """Ours takes the place of the user's `--env-file`, so it has that one's variables too."""
    if setup.arguments is None and not shutil.which("aider", path=setup.env.get("PATH")):
        return Pointing()
    folders = [setup.home, setup.project[0], setup.cwd]
    config = layered(read(folder / ".aider.conf.yml", _yaml) for folder in folders)

    def setting(option: str) -> Any:
        given = [value for _, value in options(setup.arguments, option)]
        variable = f"AIDER{option[1:].upper().replace('-', '_')}"
        return given[-1] if given else setup.env.get(variable) or config.get(option[2:])

    own = env_file(setup.cwd / str(setting("--env-file") or ".env"))
    loaded = layered([*(env_file(folder / ".env") for folder in folders), own])
    real = {provider: address_in(loaded, provider) for provider in PROVIDERS}
    real["openai"] = setting(_OPTION) or loaded.get("AIDER_OPENAI_API_BASE") or real["openai"]
    urls = {provider: setup.url(provider, url) for provider, url in real.items()}
    for provider, url in urls.items():
        own |= dict.fromkeys(url_variables(provider), url)
    lines = [f"{name}={json.dumps(value, ensure_ascii=False)}\n" for name, value in own.items()]
    ours = ["--env-file", setup.write("".join(lines), ".env"), _OPTION, urls["openai"]]
    arguments = list(setup.arguments or ())
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return Pointing(arguments=[*arguments[:end], *ours, *arguments[end:]])


def _yaml(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return None
