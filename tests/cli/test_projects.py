"""A project holds from any folder inside it; and what denials do to `norma -p`."""

import io
import json
import sys

import pytest
from orchestrator.yard import Yard, calls, write

from norma.cli.assembly import Flags
from norma.config import find_project, trust_folder


@pytest.fixture
def yard(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-123")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    made = Yard(tmp_path / "my [project]", provider)
    rules = {"deny": ["Read(api/pay.csv)", "Read(*.pem)"], "ask": ["Read(/api/notes)"]}
    made.configure(budget={"cost": "0.20"}, permissions=rules)
    made.put({"AGENTS.md": "Use metres.", "api/AGENTS.md": "Use tabs.", "api/pay.csv": "SALARY"})
    provider.answer = None
    return made


def test_the_project_is_found_as_git_finds_it(tmp_path, scratch_home, monkeypatch):
    for name in ("a/.git", "a/b/c", "a/own/.norma", "a/own/d", "plain/e"):
        (tmp_path / name).mkdir(parents=True)
    found = [find_project(tmp_path / name) for name in ("a", "a/b/c", "a/own/d", "plain/e")]
    assert found == [tmp_path / name for name in ("a", "a", "a/own", "plain/e")]
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path / "a"))
    assert find_project(tmp_path / "a/b") == tmp_path / "a/b"
    for name in (".git", "notes"):
        (scratch_home / name).mkdir()
    assert find_project(scratch_home / "notes") == scratch_home / "notes"


@pytest.mark.parametrize("way", ["subfolder", "--dir", "submodule", "own config"])
def test_the_cap_the_rules_and_the_guide_hold_below_the_root(yard, way, monkeypatch):
    api = yard.root / "api"
    if way == "submodule":
        yard.put({"api/.git": "gitdir: ../.git/modules/api"})
    if way == "own config":
        yard.put({"api/.norma/config.yaml": "budget: {cost: 5, time: 1min}"})
        trust_folder(api)
    monkeypatch.chdir(api)
    flags = Flags(root="." if way == "--dir" else None)
    assert flags.config.root == (yard.root if way == "subfolder" else api)
    assert flags.make_budget().limits.cost == 200_000
    assert flags.config.budget.time == ("1min" if way == "own config" else None)
    prompt = flags.system_prompt()
    assert prompt.index("Use metres.") < prompt.index("Use tabs.")
    yard.root, top = api, yard.root
    for path, verdict in {
        "pay.csv": "deny",
        "x/a.pem": "deny",
        "notes": "ask",
        "a": "allow",
    }.items():
        explain = ["permissions", "explain", f"Read({top}/api/{path})"]
        assert yard.ok(*explain, *["--dir", "."] * (way == "--dir")).startswith(verdict)


def test_flags_keep_their_meaning_and_every_command_finds_the_project(yard, provider):
    top, yard.root = yard.root, yard.root / "api"
    writes = [("Write", {"file_path": f"{to}/a", "content": "x"}) for to in ("api/src", "src")]
    denied = ("Write", {"file_path": "api/src/locked/a", "content": "x"})
    provider.script(calls(*writes, denied), "Done.")
    rules = "--allow", "Edit(src/**)", "--deny", "Edit(src/locked/**)"
    yard.ok("-p", "Write.", "--mode", "default", *rules, "--verify", "test -f src/a")
    assert [str(each.relative_to(top)) for each in top.glob("**/src/**/a")] == ["api/src/a"]
    assert "in the folder api" in provider.requests[0]["messages"][0]["content"]
    [session] = json.loads(yard.ok("sessions", "list", "--json"))
    assert session["root"] == str(top)
    assert "no longer trusted" in yard.ok("trust", "--revoke")


LIST = ("Bash", {"command": "ls"})
EDIT = write("a").calls[0]
OTHER = write("b").calls[0]


@pytest.mark.parametrize(
    ("flags", "made", "code"),
    [
        (["--mode", "default"], [EDIT], 11),
        (["--mode", "default", "--allow", "Edit(b)"], [OTHER, EDIT], 11),
        (["--mode", "dontAsk"], [LIST, EDIT], 11),
        (["--yes", "--deny", "Edit(a)"], [EDIT], 11),
        (["--yes", "--deny", "Edit(a)"], [EDIT, OTHER], 0),
        (["--mode", "plan"], [EDIT], 0),
        (["--mode", "default", "--verify", "true"], [EDIT], 0),
        ([], [("Read", {"file_path": "api/pay.csv"})], 0),
    ],
)
def test_a_task_whose_change_was_denied_does_not_exit_with_0(yard, provider, flags, made, code):
    provider.script(calls(*made), "Fixed it.")
    ran = yard.norma("-p", "Fix it.", *flags)
    assert (ran.code, ran.out) == (code, "Fixed it.\n")
    assert ("may not be done" in ran.err) == bool(code)
