"""The files in which a project declares what it needs, and the set-up that they call for.

- `uv.lock` or `[tool.uv]` calls for `uv sync`, if uv is installed.
- `poetry.lock` or `[tool.poetry]` calls for `poetry install` into `.venv`, if Poetry is installed.
- Any other `pyproject.toml`, `setup.py` or requirements file calls for a `.venv` and `pip install`.
- `package.json` calls for pnpm, yarn, bun or npm, by the lock file.
- `Cargo.toml`, `go.mod` and `composer.lock` call for `cargo fetch`, `go mod download` and
  `composer install`.

For Python it adds the extra, dependency group and requirements file that are named `test`, `tests`,
`testing` or else `dev`.
"""

import fnmatch
import re
import shlex
import shutil
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

LOCK_FILES = (
    "uv.lock poetry.lock Pipfile.lock package-lock.json npm-shrinkwrap.json pnpm-lock.yaml "
    "yarn.lock bun.lock Cargo.lock go.sum composer.lock Gemfile.lock"
)
_MANIFESTS = (
    "pyproject.toml setup.py setup.cfg *requirements*.txt constraints*.txt uv.toml Pipfile "
    ".python-version package.json pnpm-workspace.yaml Cargo.toml go.mod go.work composer.json "
    f"Gemfile pom.xml build.gradle build.gradle.kts {LOCK_FILES}"
)
_is_manifest = re.compile("|".join(map(fnmatch.translate, _MANIFESTS.split()))).match
_FOR_TESTS = ("test", "tests", "testing", "dev")
"""Names of extras, groups and requirements files, the narrowest first."""
_LANGUAGES = (
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "bun.lock": "bun install --frozen-lockfile",
        "package-lock.json": "npm ci",
        "pnpm-workspace.yaml": "pnpm install --no-lockfile",
        "package.json": "npm install --no-package-lock",
    },
    {"go.mod": "go mod download"},
    {"Cargo.lock": "cargo fetch --locked", "Cargo.toml": "cargo fetch"},
    {"composer.lock": "composer install"},
)
"""For each but Python, the first file that the project has decides."""


def proposed_setup(root: Path) -> list[str]:
    """The commands that would install what the project at `root` and its tests need."""
    commands = [_python(root)]
    for language in _LANGUAGES:
        found = [command for name, command in language.items() if (root / name).is_file()]
        commands += found[:1]
    return list(filter(None, commands))


def affects_setup(paths: Iterable[str], setup: Sequence[str]) -> bool:
    """Whether any of these changed files is a manifest, or is named by a command of set-up."""
    words = {word.removeprefix("./") for word in re.findall(r"[\w./+-]+", " ".join(setup))}
    for path in map(PurePosixPath, paths):
        if _is_manifest(path.name) or path.parent.name == "requirements" or str(path) in words:
            return True
    return False


def _python(root: Path) -> str:
    """By uv or Poetry if the project uses one that is installed, and otherwise by pip."""
    pyproject = _read_toml(root / "pyproject.toml")
    tools = _table(pyproject, "tool")
    extra = _for_tests(_table(_table(pyproject, "project"), "optional-dependencies"))
    group = _for_tests(_table(pyproject, "dependency-groups"))
    is_locked = (root / "uv.lock").is_file()
    if (is_locked or "uv" in tools) and shutil.which("uv"):
        words = ["uv sync --frozen" if is_locked else "uv sync"]
        if extra:
            words.append(f"--extra {extra}")
        if group and group != "dev":  # uv installs that one anyway.
            words.append(f"--group {group}")
        return " ".join(words)
    if ((root / "poetry.lock").is_file() or "poetry" in tools) and shutil.which("poetry"):
        install = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"
        return f"{install} --extras {extra}" if extra else install
    return _pip(root, pyproject, extra, group)


def _pip(root: Path, pyproject: dict[str, Any], extra: str | None, group: str | None) -> str:
    wanted = []
    if pyproject.keys() & {"project", "build-system"} or (root / "setup.py").is_file():
        wanted += ["-e", f".[{extra}]" if extra else "."]
    if (root / "requirements.txt").is_file():
        wanted += ["-r", "requirements.txt"]
    forms = "requirements-{}.txt requirements_{}.txt {}-requirements.txt requirements/{}.txt"
    names = [form.format(name) for name in _FOR_TESTS for form in forms.split()]
    for_tests = [name for name in names if (root / name).is_file()]
    if for_tests:
        wanted += ["-r", for_tests[0]]
    if group:
        wanted += ["--group", group]
    if not wanted:
        return ""
    if not (extra or group or for_tests) and _uses_pytest(root, pyproject):
        wanted.append("pytest")
    steps = ["python3 -m venv .venv"]
    if group:
        steps.append(".venv/bin/pip install -q 'pip>=25.1'")  # The first to know --group.
    return " && ".join([*steps, f".venv/bin/pip install -q {shlex.join(wanted)}"])


def _uses_pytest(root: Path, pyproject: dict[str, Any]) -> bool:
    signs = ("pytest.ini", "conftest.py", "tests/conftest.py")
    return "pytest" in _table(pyproject, "tool") or any((root / name).is_file() for name in signs)


def _for_tests(table: dict[str, Any]) -> str | None:
    return next((name for name in _FOR_TESTS if name in table), None)


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError:  # Taken for a package, so that the installer says what is wrong with it.
        return {"project": {}}
