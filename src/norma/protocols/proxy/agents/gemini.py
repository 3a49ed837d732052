"""Gemini CLI. Its variables outrank its `.env`, so only the address in that has to be found."""

from .base import AgentSetup, Pointing, env_file

_ADDRESS = "GOOGLE_GEMINI_BASE_URL"


def point(setup: AgentSetup) -> Pointing:
    """It reads the nearest `.env`, and no other."""
    arguments = list(setup.arguments or ())
    if setup.arguments is None or setup.env.get(_ADDRESS):
        return Pointing(arguments=arguments)
    folders = [setup.cwd, *setup.cwd.parents, setup.home]
    files = (folder / name for folder in folders for name in (".gemini/.env", ".env"))
    nearest = next(filter(None, (env_file(file) for file in files)), {})
    return Pointing({_ADDRESS: setup.url("gemini", nearest.get(_ADDRESS))}, arguments)
