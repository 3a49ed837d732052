"""Whether a call may run, and what a command can reach once it does.

A deny rule holds in every mode, and what cannot be understood is not taken to be harmless.

Start at `policy.py`, which takes an `Action` from `actions.py` and gives a `Decision`. `rules.py`
reads the rules, and `findings.py` holds a call's files and address against them. A line of shell
goes through `scanner.py` and `shell.py` to `commands.py`. `sandbox.py` and `walls.py` confine a
command, and `masking.py` keeps secrets out of what it prints.
"""

from .actions import Action, Allow, Decision, Deny, Touches
from .policy import MODES, Permissions
from .rules import check_rule
from .sandbox import Sandbox
from .situation import Situation

__all__ = [
    "MODES",
    "Action",
    "Allow",
    "Decision",
    "Deny",
    "Permissions",
    "Sandbox",
    "Situation",
    "Touches",
    "check_rule",
]
