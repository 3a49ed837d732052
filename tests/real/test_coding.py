"""Whole sessions on a Python and a Node project, with no config and an index on loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from chat.terminal import NORMA, Terminal, flags_for
from orchestrator.yard import Yard, calls, write
from package_index import PackageIndex
from real.conftest import installed

pytestmark = [pytest.mark.real, pytest.mark.timeout(240)]


class Kind(NamedTuple):
    files: dict
    add: str
    """The command that adds the dependency `shout`."""
    test: str
    source: str
    mended: str


PYTHON = Kind(
    {
        "pyproject.toml": '[project]\nname = "greet"\nversion = "1"\nrequires-python = ">=3.9"\n'
        "[tool.uv]\n",
        ".gitignore": ".venv\n__pycache__\n",
        "greet.py": "def greet(name):\n    return name\n",
        "test_greet.py": "import unittest\nfrom greet import greet\n\n"
        "class Test(unittest.TestCase):\n"
        "    def test_loud(self):\n        self.assertEqual(greet('a'), 'A')\n",
    },
    add="uv add shout",
    test=".venv/bin/python -m unittest",
    source="greet.py",
    mended="from shout import shout as greet\n",
)
NODE = Kind(
    {
        "package.json": json.dumps({"name": "greet", "scripts": {"test": "node test.js"}}),
        ".gitignore": "node_modules\n",
        "greet.js": "module.exports = (name) => name;\n",
        "test.js": "require('assert').equal(require('./greet')('a'), 'A');\n",
    },
    add="npm install shout",
    test="npm test",
    source="greet.js",
    mended="module.exports = require('shout');\n",
)


@pytest.fixture(params=[PYTHON, NODE], ids=["python", "node"])
def kind(request):
    return request.param


@pytest.fixture
def project(kind, provider, tmp_path, scratch_home, monkeypatch):
    programs = [str(Path(installed(name)).parent) for name in ("REAL_UV", "REAL_NODE")]
    monkeypatch.setenv("PATH", os.pathsep.join([*programs, os.environ["PATH"]]))
    yard = Yard(tmp_path.resolve() / "project", provider)
    shutil.rmtree(yard.root / ".norma")
    yard.commit(kind.files)
    with PackageIndex() as index:
        index.configure(scratch_home, monkeypatch)
        yield yard


def bash(command):
    return calls(("Bash", {"command": command}))


def fix(kind):
    read = calls(("Read", {"file_path": kind.source}))
    return [bash(kind.add), read, write(kind.source, kind.mended)]


def finish(kind):
    return [bash(f"{kind.test} && git add -A && git commit -m Shout"), "Fixed."]


def test_a_fix_that_needs_a_dependency_asks_once_in_the_chat(project, kind, provider):
    provider.script(bash(kind.add), *fix(kind), *finish(kind))
    with Terminal(flags_for(provider), project.root) as terminal:
        terminal.enter("Make it shout.", then="Allow?")
        assert "A yes allows Network(registries) for this session" in terminal.text
        assert "Always allows: Network(registries)" in terminal.text
        terminal.enter("y")
        for done in (f"✓ Bash({kind.add})", "✓ Write", "Fixed."):
            terminal.see(done)
        terminal.idle()
    assert terminal.text.count("Why:") == 1 and " · auto · " in terminal.text
    assert project.git("log", "-1", "--format=%s") == "Shout"
    first, last = provider.requests[0], provider.requests[-1]
    assert len(json.dumps(first, separators=",:")) < 10_000
    assert last["messages"][:2] == first["messages"] and "no network yet" in str(first)
    assert str(last).count("<situation>") == 2 and "only package registries" in str(last)


@pytest.mark.parametrize("kind", [PYTHON], ids=["python"])
def test_a_headless_fix_takes_the_one_flag_that_a_run_without_it_names(project, kind, provider):
    def run(*flags):
        command = [*NORMA, "-p", "Make it shout.", *flags_for(provider), *flags]
        return subprocess.run(command, cwd=project.root, input="", capture_output=True, text=True)

    provider.script(bash(kind.add), "I cannot.")
    done = run()
    assert done.returncode == 11 and "--allow 'Network(registries)'" in done.stderr
    provider.script(*fix(kind), *finish(kind))
    done = run("--allow", "Network(registries)")
    assert (done.returncode, done.stdout) == (0, "Fixed.\n"), done.stderr
    assert project.git("log", "-1", "--format=%s") == "Shout"


def test_init_and_a_loop_land_three_tasks_of_which_one_adds_a_dependency(project, kind, provider):
    assert project.ok("init").endswith("Set-up works.")
    first = project.add("PLAN.md")
    second = project.ok("tasks", "add", "Shout", "--verify", kind.test, "--after", first)
    project.add("NEWS.md", "--after", second, verify=f"test -f NEWS.md && {kind.test}")
    usual = project.team.on["do"]
    project.team.on["do"] = lambda given: (
        fix(kind) if given["task"]["id"] == second else usual(given)
    )
    project.ok("loop", "--until-idle", *flags_for(provider))
    assert project.landed() == ["feat: Add PLAN.md", "feat: Shout", "feat: Add NEWS.md"]
    assert [given["step"]["name"] for given in project.team.inputs] == ["do", "check"] * 3
    assert project.is_tidy()
