"""What to tell a user who lacks one of Norma's optional extras."""

import shlex
import sys


def install_command(extra: str) -> str:
    """The command that adds an extra to this install.

    It names this Python, since the user's `pip` belongs to another after `uv tool` or `pipx`.
    """
    return f"pip --python {shlex.quote(sys.executable)} install 'norma-agent[{extra}]'"
