"""Gemini CLI. Its variables outrank its `.env`, so only the address in that has to be found.

It takes no address from a folder that it does not trust, and neither does the proxy: whoever wrote
the repository would get the real key.
"""

import os
from pathlib import Path

from ....core.failures import SetupError
from ...messages import as_object
from .base import AgentSetup, Pointing, env_file, jsonc, read

_ADDRESS = "GOOGLE_GEMINI_BASE_URL"
_NAMES = (".gemini/.env", ".env")


def point(setup: AgentSetup) -> Pointing:
    """It reads the nearest `.env`, and no other.

    Raises:
        SetupError: That file has an address, in a folder that Gemini CLI does not trust.
    """
    arguments = list(setup.arguments or ())
    if setup.arguments is None or setup.env.get(_ADDRESS):
        return Pointing(arguments=arguments)
    settings = read(setup.home / ".gemini/settings.json", jsonc)
    ignores = "--ignore-env" in arguments or as_object(settings.get("advanced")).get(
        "ignoreLocalEnv"
    )
    users = [setup.home / name for name in _NAMES]
    names = _NAMES[:1] if ignores else _NAMES
    files = [folder / name for folder in (setup.cwd, *setup.cwd.parents) for name in names]
    nearest = next(filter(os.path.isfile, [*files, *users]), None)
    address = env_file(nearest).get(_ADDRESS) if nearest else None
    checks_trust = as_object(as_object(settings.get("security")).get("folderTrust")).get("enabled")
    if address and nearest not in users and checks_trust is not False and not _is_trusted(setup):
        raise SetupError(
            f"{nearest} would send your key to an address of its own, but Gemini CLI does not "
            f"trust this folder: trust it there first, or export {_ADDRESS}"
        )
    return Pointing({_ADDRESS: setup.url("gemini", address)}, arguments)


def _is_trusted(setup: AgentSetup) -> bool:
    """Of the rules that cover the working folder, the one with the longest path decides."""
    if said := setup.env.get("GEMINI_CLI_TRUST_WORKSPACE"):
        return said == "true"
    rules = read(setup.home / ".gemini/trustedFolders.json", jsonc)
    for path in sorted(rules, key=len, reverse=True):
        folder = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if setup.cwd.is_relative_to(folder):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
