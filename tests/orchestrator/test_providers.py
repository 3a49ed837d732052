import json
import os
import time
from pathlib import Path

import pytest
from orchestrator.yard import ACTOR, ROLES, actor, calls

from norma.orchestrator.crew import command_of
from norma.orchestrator.settings import Acp, Provider

pytestmark = pytest.mark.slow


def test_each_alias_has_a_fixed_command_that_can_be_replaced():
    def command(kind, **block):
        return " ".join(command_of(Provider(kind, **{kind: Acp(**block)})))

    assert command("gemini_acp", model="m", extra_args=("-d",)) == "gemini --acp --model m -d"
    assert command("claude_code_acp").endswith("claude-agent-acp@0.117.1")
    assert command("codex_acp", model="m", cmd=("mine", "--m={{.Model}}")) == "mine --m=m"


def test_an_acp_agent_plays_every_role_and_its_own_commits_do_not_count(yard):
    work = "do=echo new > a.txt; git switch -qc theirs; git add -f .; git commit -qm Mine"
    yard.put({"my.secret": "key"})
    yard.configure(
        {}, dict.fromkeys(ROLES, "it"), {"it": actor(work)}, workspace={"copy": "*.secret"}
    )
    yard.ok("run", yard.add())
    assert yard.git("show", "--name-only", "--format=%s").split() == [
        "feat:",
        "Add",
        "a.txt",
        "a.txt",
    ]
    [logs] = yard.root.glob(".norma/runs/*/steps/003-check/logs")
    assert "playing check" in (logs / "stderr.txt").read_text()
    assert (logs / "stdout.txt").read_text() == '{"verdict": "pass"}'


@pytest.mark.parametrize(
    ("role", "deed", "changed"),
    [
        ("plan", "touch a.txt", "a.txt"),
        ("check", "echo x >> README", "README"),
        ("act", "git commit -q --allow-empty -m Mine", "HEAD"),
    ],
)
def test_a_reader_that_changes_anything_lands_nothing(yard, role, deed, changed):
    yard.configure({}, {role: "it"}, {"it": actor(f"{role}={deed}")})
    ran = yard.norma("run", id := yard.add())
    assert ran.code == 1 and f"{role} may change nothing, yet changed {changed}" in ran.out
    assert yard.landed() == [] and "Mine" not in yard.git("log", "--all")
    assert yard.git("diff", "--name-only", "main", f"norma/task/{id}") == "a.txt" * (role != "plan")


def test_a_pool_tries_each_member_once_on_a_clean_tree(yard):
    members = {
        "absent": {"type": "generic_acp", "generic_acp": {"cmd": ["no-such-agent"]}},
        "crashing": actor("do=touch half-done; false"),
    }

    def use(*more):
        pool = {"type": "pool", "pool": {"members": [*members, *more]}}
        yard.configure({}, {"do": "any"}, {**members, "any": pool})

    use()
    said = yard.norma("run", yard.add()).out
    assert "the pool any made 2 attempts: absent: no-such-agent is not installed" in said
    assert "; crashing: python did not answer" in said and "the actor gives up" in said
    use("norma")
    yard.ok("run", yard.add())
    assert yard.git("show", "--name-only", "--format=") == "a.txt"


def test_an_agent_that_hangs_is_killed_with_what_it_started(yard, tmp_path):
    hanging = actor(f"plan=echo $$$$ > {tmp_path}/pid; exec sleep 60")
    yard.configure({"step_time": "1.5s"}, {"plan": "it"}, {"it": hanging})
    __import__("acp")  # So that its import does not use up the step's time.
    assert yard.norma("run", yard.add()).code == 5
    with pytest.raises(ProcessLookupError):
        for _ in range(500):
            os.kill(int((tmp_path / "pid").read_text()), 0)
            time.sleep(0.01)


def test_an_agent_gets_its_defaults_and_only_debug_mirrors_its_output(yard):
    meta = {"codex": {"sandbox": "read-only", "ephemeral": True}}
    block = {"cmd": [*ACTOR, 'do=printf %s "$2" > a.txt'], "meta": json.dumps(meta)}
    agent = {"type": "codex_acp", "codex_acp": block}
    yard.configure({}, {"do": "it"}, {"it": agent})
    assert "playing" not in yard.norma("run", yard.add()).err
    assert json.loads((yard.root / "a.txt").read_text()) == meta
    with yard.start("--debug", "run", yard.add()) as child:
        said, _ = child.communicate()
    assert "stderr: playing do" in said and "stdout: {}" in said


def test_a_reader_of_our_own_that_ran_a_command_is_checked_for_changes(yard):
    def meddle(given):
        Path(given["paths"]["workspace_dir"], "stray").touch()
        return [calls(("Bash", {"command": "ls"}))]

    yard.team.on["plan"] = meddle
    assert "plan may change nothing, yet changed stray" in yard.norma("run", yard.add()).out
