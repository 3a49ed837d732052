"""What `norma init` proposes and tries, and when a cycle sets up again."""

import sys

import pytest
from orchestrator.yard import calls, write
from package_index import PackageIndex

from norma.orchestrator.manifests import proposed_setup
from norma.permissions import Sandbox

PIP = "python3 -m venv .venv && .venv/bin/pip install -q"
PROJECT = '[project]\nname = "a"\n'
EXTRAS = f"{PROJECT}[project.optional-dependencies]\ndocs = []\ndev = []\ntests = []\n"
GROUPS = f"{PROJECT}[dependency-groups]\ndev = []\ntests = []\n"


@pytest.mark.parametrize(
    ("files", "installed", "setup"),
    [
        ({"README.md": ""}, "", []),
        ({"pyproject.toml": "[tool.ruff]\n"}, "", []),
        ({"pyproject.toml": "\ufeff" + EXTRAS.replace("\n", "\r\n")}, "", [f"{PIP} -e '.[tests]'"]),
        ({"pyproject.toml": "[project"}, "", [f"{PIP} -e ."]),
        ({"setup.py": "", "pytest.ini": ""}, "", [f"{PIP} -e . pytest"]),
        (
            {"requirements.txt": "", "requirements-dev.txt": ""},
            "",
            [f"{PIP} -r requirements.txt -r requirements-dev.txt"],
        ),
        ({"pyproject.toml": GROUPS, "uv.lock": ""}, "uv", ["uv sync --frozen --group tests"]),
        (
            {"pyproject.toml": GROUPS, "uv.lock": ""},
            "",
            [f"{PIP} 'pip>=25.1' && .venv/bin/pip install -q -e . --group tests"],
        ),
        (
            {"pyproject.toml": "[tool.poetry]\n"},
            "poetry",
            ["POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"],
        ),
        ({"package.json": ""}, "", ["npm install --no-package-lock"]),
        ({"package.json": "", "pnpm-lock.yaml": ""}, "", ["pnpm install --frozen-lockfile"]),
        ({"go.mod": "", "Cargo.toml": ""}, "", ["go mod download", "cargo fetch"]),
    ],
)
def test_set_up_follows_from_the_projects_own_files(tmp_path, monkeypatch, files, installed, setup):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    if installed:
        (tmp_path / installed).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert proposed_setup(tmp_path) == setup


@pytest.mark.slow
def test_init_tries_set_up_and_leaves_nothing_behind(yard):
    yard.configure(workspace={"setup": ["touch made", "cat needed"]})
    ran = yard.norma("init")
    assert ran.code == 1 and "needed: No such file" in ran.err and "at `cat needed`" in ran.err
    yard.commit({"needed": ""})
    assert yard.ok("init").endswith("Set-up works.")
    assert yard.is_tidy() and yard.git("status", "--short") == ""


@pytest.mark.slow
def test_a_changed_manifest_is_installed_before_the_checks_and_a_bad_one_goes_back(yard):
    setup = ["touch kept", "! grep typo requirements.txt && cp requirements.txt installed"]
    yard.commit({"requirements.txt": ""})
    yard.configure({"max_iterations": 2}, workspace={"setup": setup})
    wanted = ["typo\n", "tidy\n"]
    yard.team.on["do"] = lambda given: [write("requirements.txt", wanted.pop(0))]
    yard.ok("run", yard.add(verify="test -f kept && grep tidy installed"))
    [failed] = yard.team.seen("do")[1]["do_input"]["last_failure"]["failed_checks"]
    assert failed["command"] == setup[1]
    assert yard.git("show", "--name-only", "--format=") == "requirements.txt"


@pytest.mark.slow
def test_a_file_that_set_up_makes_again_is_not_taken_for_unlanded_work(yard):
    install = "cp requirements.txt version.made; echo a >>log.made; test -f x.made || touch x.made"
    yard.commit({"requirements.txt": "", ".gitignore": ".norma/\n*.made\n"})
    yard.configure(workspace={"setup": [install]}, permissions={"allow": ["Bash"]})
    yard.team.on["do"] = lambda _: [
        calls(("Read", {"file_path": "log.made"})),
        write("log.made", "mine\n"),
        calls(("Bash", {"command": f"echo tidy >requirements.txt; {install}; echo mine >x.made"})),
    ]
    said = yard.ok("run", yard.add(verify="grep tidy version.made"))
    assert "in a submodule: log.made, x.made (kept" in said


@pytest.fixture
def index(scratch_home, monkeypatch):
    """Or a public registry would be asked where it keeps its files."""
    with PackageIndex() as made:
        made.configure(scratch_home, monkeypatch)
        yield made


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or bool(Sandbox.problem()), reason="it needs the proxy")
def test_a_host_that_is_no_registry_is_refused_and_its_rule_is_named(yard, index):
    fetch = "python3 -c \"import urllib.request as r; r.urlopen('http://files.invalid')\""
    yard.team.on["do"] = lambda _: [calls(("Bash", {"command": fetch})), write("a.txt")]
    assert "denied: Network(files.invalid" in yard.ok("run", yard.add())
    yard.configure(workspace={"setup": [fetch]})
    assert "--allow 'Network(files.invalid" in yard.norma("run", yard.add("b")).out
