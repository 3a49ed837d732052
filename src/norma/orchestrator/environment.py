"""The variables that make a command in a worktree use that worktree's code, not the checkout's.

Checks, set-up and the sandboxed commands of Norma's own agent have the worktree's `.venv`
activated, if set-up made one. If the user's own Python has the project installed as editable, they
import the worktree's code. Worktrees are below the checkout, so Node finds its `node_modules`
unless set-up installs another.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

VENV = ".venv"
_MAPPED = re.compile(r"""['"]: ['"](/.*?)['"][,}]""")
"""Where a package is, in the finder that setuptools writes for an editable install."""


def variables(checkout: Path, worktree: Path, *, python_only: bool = False) -> dict[str, str]:
    """With `python_only`, PATH gains no folder of the project's own programs. It blocks."""

    def twins(paths: Iterable[str | Path]) -> list[str]:
        found = (Path(path).resolve() for path in paths if Path(path).is_absolute())
        inside = (path.relative_to(checkout) for path in found if path.is_relative_to(checkout))
        return [str(worktree / path) for path in inside if (worktree / path).is_dir()]

    programs, modules = [] if python_only else _listed("PATH"), _listed("PYTHONPATH")
    first = {"PATH": twins(programs), "PYTHONPATH": twins([*modules, *_editable(checkout)])}
    own = {}
    if (worktree / VENV / "pyvenv.cfg").is_file():
        own["VIRTUAL_ENV"] = str(worktree / VENV)
        first["PATH"].insert(0, str(worktree / VENV / "bin"))
    return own | {
        name: os.pathsep.join(dict.fromkeys([*folders, *_listed(name)]))
        for name, folders in first.items()
        if folders
    }


def _listed(name: str) -> list[str]:
    return list(filter(None, os.environ.get(name, "").split(os.pathsep)))


def _editable(checkout: Path) -> Iterator[Path]:
    """The folders from which the user's Pythons import what `pip install -e` installed."""
    prefixes = [checkout / VENV, Path.home() / ".local"]
    prefixes += [Path(p).parent.parent for p in map(shutil.which, ("python", "python3")) if p]
    for prefix in dict.fromkeys(prefixes):
        for site in prefix.glob("lib/python*/site-packages"):
            for file in filter(Path.is_file, sorted(site.glob("*.pth"))):
                yield from map(Path, _text(file).splitlines())
            for file in sorted(site.glob("__editable__*_finder.py")):
                yield from (Path(place).parent for place in _MAPPED.findall(_text(file)))


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes())
