"""Config files, profiles, and the trust that a project's settings need.

Until the user trusts a project, its files can tighten limits and rules but not widen them. Every
value remembers where it was written, so that an error can name the place.

Read `load.py` first, which lays the sources over one another, and `settings.py` for what they may
say. `projects.py` finds the project and `files.py` its files. `yaml_file.py` parses those into the
tree of `tree.py`, which `typed.py` turns into settings. `trust.py` decides what needs trust, and
`records.py` keeps the user's decisions.
"""

from .load import Config, load_config
from .projects import find_project
from .records import forget_rule, forget_rules, remember_rule
from .trust import distrust_folder, trust_folder, untrusted_settings

__all__ = [
    "Config",
    "distrust_folder",
    "find_project",
    "forget_rule",
    "forget_rules",
    "load_config",
    "remember_rule",
    "trust_folder",
    "untrusted_settings",
]
