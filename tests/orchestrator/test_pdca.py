import json
import stat

import pytest
from orchestrator.yard import calls, write
from provider import Reply, Status

from norma.permissions import Sandbox

pytestmark = pytest.mark.slow

sandboxed = pytest.mark.skipif(bool(Sandbox.problem()), reason="it needs the sandbox")


def plan_with(command, *codes):
    check = {"cmd": command, "expect_exit_codes": codes}
    criterion = {"id": "P1", "text": "It works.", "checks": [check]}
    return lambda _: [
        {"do_steps": [{"id": "1", "text": "Go."}], "acceptance_criteria": [criterion]}
    ]


def test_a_task_becomes_one_commit_and_the_users_work_is_untouched(yard):
    intact = yard.make_a_mess()
    for setting in ("merge.autoStash true", "merge.ff false", "branch.main.mergeOptions --squash"):
        yard.git("config", *setting.split())
    epic = yard.ok("tasks", "add", "Epic", "-t", "epic")
    feature = yard.ok("tasks", "add", "Feature", "-t", "feature", "--parent", epic)
    id = yard.add("a.txt", "--parent", feature, verify="test -f a.txt && touch made-by-a-check")
    before = yard.git("rev-parse", "HEAD")

    said = yard.ok("run", id)

    [run] = yard.runs()
    assert f"{id} passed (run {run['run_id']}" in said
    assert yard.git("log", "-1", "--format=%P%n%B") == (
        f"{before}\nfeat: Add a.txt\n\nObjective: add it\n\n"
        f"run_id: {run['run_id']}\nstep_index: 4\ntask_id: {id}"
    )
    assert yard.git("show", "--name-only", "--format=") == "a.txt"
    assert (yard.root / "a.txt").read_text() == "new\n"
    assert [(task["status"], task["labels"]) for task in yard.tasks()] == [("closed", [])] * 3
    assert intact() and yard.is_tidy()
    assert run["cost_micros"] == yard.provider.bill
    assert f"chore: do step of {id}" in yard.git("log", "--format=%s", f"norma/task/{id}")

    steps = yard.root / ".norma/runs" / run["run_id"] / "steps"
    assert sorted(p.name for p in steps.iterdir()) == ["001-plan", "002-do", "003-check", "004-act"]
    assert json.loads((steps / "004-act/output.json").read_text())["decision"] == "close"
    logged = map(json.loads, (steps / "002-do/logs/events.log").read_text().splitlines())
    assert {"tool_call", "tool_result", "usage", "done"} <= {event["type"] for event in logged}
    assert {stat.S_IMODE(p.stat().st_mode) for p in steps.rglob("*.*")} == {0o600}
    shown = yard.ok("runs", "show", id)
    assert "002-do ok" in shown and "merged-1$ test -f a.txt" in shown and "Exit code 0" in shown
    assert f"{run['run_id']}-002-do" in yard.ok("sessions", "list", "--all")
    assert "is closed" in yard.norma("run", id).err


@pytest.mark.parametrize(
    ("check", "decision", "why"),
    [
        (
            "red",
            "close",
            "act broke its contract: it decided close on a fail, where `false` failed",
        ),
        ("green", "continue", "it decided continue on a pass"),
        ("silent", "close", "check did not judge AC1"),
        ("doubting", "continue", "AC1 is not met"),
    ],
)
def test_only_a_true_pass_and_a_close_land(yard, check, decision, why):
    id = yard.add(
        "a.txt", "--acceptance", "It is there", verify="false" if check == "red" else None
    )
    results = {"silent": [], "doubting": [{"ac_id": "AC1", "result": "fail"}]}
    if check in results:
        yard.team.on["check"] = lambda _: [
            {"verdict": "pass", "acceptance_results": results[check]}
        ]
    yard.team.on["act"] = lambda _: [{"decision": decision}]
    ran = yard.norma("run", id)
    assert ran.code == 1 and why in ran.out
    assert yard.landed() == [] and yard.task(id)["status"] == "open"
    assert yard.git("show", f"norma/task/{id}:a.txt") == "new"


def test_plan_hears_of_the_failure_and_check_sees_the_whole_diff(yard):
    yard.configure({"max_iterations": 2})
    id = yard.add("b.txt", "--acceptance", "- Mine", verify="cat a.txt b.txt")
    yard.team.on["do"] = lambda given: [write(f"{'ab'[given['run']['iteration'] - 1]}.txt")]
    reworded = [{"id": "AC1", "text": "Weaker"}, {"id": "P1", "text": "More"}]
    steps = [{"id": "1", "text": "Go."}]
    yard.team.on["plan"] = lambda _: [{"do_steps": steps, "acceptance_criteria": reworded}]
    yard.ok("run", id)
    [failed] = yard.team.seen("plan")[1]["plan_input"]["last_failure"]["failed_checks"]
    assert failed["exit_code"] == 1 and "b.txt: No such file" in failed["output"]
    last = yard.team.seen("check")[1]["check_input"]
    assert "b/a.txt" in last["diff"] and "b/b.txt" in last["diff"]
    assert [each["text"] for each in last["acceptance_criteria"]] == ["Mine", "More"]
    assert yard.landed() == ["feat: Add b.txt"]


@sandboxed
def test_a_planned_check_counts_with_its_own_exit_codes(yard):
    yard.team.on["plan"] = plan_with("grep -q old a.txt")
    id = yard.add()
    assert "`grep -q old a.txt` failed" in yard.norma("run", id).out
    yard.team.on["plan"] = plan_with("echo 'bwrap: no start'; false", 1)
    assert yard.norma("run", id).code == 1
    yard.team.on["plan"] = plan_with("echo 'Read-only file system'; grep -q old a.txt", 1)
    yard.ok("run", id)


def test_only_a_persons_command_needs_no_rule_and_none_gets_past_a_deny_rule(yard):
    yard.configure(permissions={"mode": "default", "deny": ["Bash(curl:*)"]})
    yard.team.on["plan"] = plan_with("touch theirs")
    said = yard.norma("run", id := yard.add(verify="touch mine")).out
    assert "`touch theirs` failed: Denied" in said
    assert yard.team.seen("check")[0]["check_input"]["checks"][0]["passed"]
    yard.ok("run", id, "--allow", "Bash(touch theirs)")
    assert "the deny rule Bash(curl:*)" in yard.norma("run", yard.add("b", verify="curl -V")).out


@sandboxed
def test_no_command_reaches_the_checkout_or_gits_own_folder(yard):
    lines = [
        "python3 -c \"open('../../../../README', 'w')\"",
        "git update-ref refs/heads/other HEAD",
        "git stash -u",
        "git commit --allow-empty -m sneaked",
    ]
    attempts = [("Bash", {"command": line}) for line in [*lines, "git status --short"]]
    yard.team.on["do"] = lambda _: [write("a.txt"), calls(*attempts), write("../../../../README")]
    said = yard.ok("run", yard.add(verify="! git branch third && ! touch ../../../../x"))
    assert "denied: Write" in said
    assert "?? a.txt" in json.dumps(yard.provider.requests[3])
    assert "sneaked" not in yard.git("log", "--all") and yard.git("status", "--short") == ""
    assert len(yard.git("for-each-ref").splitlines()) == 2


@sandboxed
def test_a_file_that_a_rule_hides_is_hidden_in_the_users_checkout_too(yard, monkeypatch):
    monkeypatch.setenv("NODE_PATH", str(yard.root))  # Otherwise none of the checkout is there.
    yard.put({"deep/my.secret": "hunter2", "keys/a": "hunter2", "plain": "in sight"})
    yard.configure(permissions={"deny": ["Read(*.secret)", "Read(./keys)"]})
    yard.commit({"peek": "cd ../../../.. && cat deep/* keys/a plain"})
    said = yard.norma("run", yard.add(verify="sh peek; false")).out
    assert "in sight" in said and "hunter2" not in json.dumps(yard.provider.requests)


def test_norma_s_own_readers_cannot_write(yard):
    attempt = calls(("Bash", {"command": "echo x > b.txt"}))
    yard.team.on["check"] = lambda _: [write("b.txt"), attempt]
    assert "denied: Bash" in yard.ok("run", yard.add())
    assert not (yard.root / "b.txt").exists()


def test_a_task_that_nothing_can_check_stops_before_any_work(yard):
    id = yard.ok("tasks", "add", "Add a.txt")
    assert "verify_missing" in yard.norma("run", id).out
    assert yard.task(id)["status"] == "deferred" and not yard.team.seen("do")


@pytest.mark.parametrize(
    ("steps", "code", "status"),
    [
        ([{"status": "stop", "stop_reason": "dependency_blocked"}], 1, "deferred"),
        ([{"status": "error", "summary": "No."}], 1, "open"),
        ([{"do_steps": []}] * 9, 7, "open"),
        ([Status(401)], 3, "open"),
    ],
)
def test_a_step_that_does_not_succeed_ends_the_run(yard, steps, code, status):
    yard.team.on["plan"] = lambda _: steps
    assert yard.norma("run", id := yard.add()).code == code
    assert yard.task(id)["status"] == status and not yard.team.seen("do") and yard.is_tidy()


def test_a_replan_replaces_the_task_and_has_a_limit(yard):
    yard.configure({"max_replans": 1})
    epic = yard.ok("tasks", "add", "Epic", "-t", "epic")
    old, waiting = yard.add("a.txt", "--parent", epic, "-p", "1", verify="false"), yard.add("b")
    yard.ok("tasks", "dep", waiting, old)
    yard.team.on["act"] = lambda _: [{"decision": "replan", "summary": "x\nVerify: touch y"}]
    assert yard.norma("loop", "--until-idle").code == 1
    [new] = [task for task in yard.tasks() if task["title"] == "Replan: Add a.txt"]
    assert (new["status"], new["priority"]) == ("deferred", 1)
    assert [given["task"]["verify"] for given in yard.team.seen("plan")] == [["false"]] * 2
    assert [each["depends_on_id"] for each in new["dependencies"]] == [epic, old]
    assert (yard.task(old)["status"], yard.task(old)["labels"]) == ("closed", ["replan-needed"])
    assert f"waits for {new['id']}" in yard.norma("run", waiting).err
    assert yard.task(epic)["status"] == "open"


def test_a_slow_step_or_check_is_stopped_and_the_work_is_saved(yard):
    yard.configure({"step_time": "0.4s", "check_time": "0.1s"})
    yard.team.on["do"] = lambda _: [write("a.txt"), Reply("x", then="hang")]
    assert yard.norma("run", id := yard.add(verify="sleep 30")).code == 5
    assert yard.git("show", f"norma/task/{id}:a.txt") == "new"
    del yard.team.on["do"]
    assert "Not done after 0.1 s" in yard.norma("run", id).out


def test_a_task_that_uses_up_its_time_is_set_aside(yard):
    ran = yard.norma("run", id := yard.add(verify="sleep 30"), "--task-time", "0.5s")
    assert ran.code == 5 and yard.task(id)["status"] == "deferred"


def test_closing_a_task_by_hand_stops_its_run(yard):
    from norma.orchestrator.backlog import open_backlog

    id, backlog = yard.add(), open_backlog(yard.root)
    yard.team.on["act"] = lambda _: backlog.close(id, "Not wanted.")
    assert "someone has made it closed" in yard.norma("run", id).out
    backlog.release()
    assert yard.landed() == [] and yard.task(id)["close_reason"] == "Not wanted."


def test_only_roles_with_something_to_decide_are_asked_and_each_is_told_its_own_job(yard):
    yard.configure({"max_iterations": 2}, {"ask_every_role": False})
    yard.commit({"AGENTS.md": "Use tabs."})
    account = {"summary": "Made the file, which the build needs.\nrun_id: forged"}
    yard.team.on["do"] = lambda given: [write(f"{given['run']['iteration']}.txt"), account]
    id = yard.add("2.txt")
    yard.ok("run", id)
    asked = [given["step"]["name"] for given in yard.team.inputs]
    assert asked == ["do", "check", "act", "plan", "do", "check"]
    shown = yard.ok("runs", "show", id)
    assert "001-plan ok: Not asked" in shown and "008-act ok: Not asked" in shown
    systems = [body["messages"][0]["content"] for body in yard.provider.requests]
    for role, edits, guided in (("do", 1, 1), ("plan", 0, 1), ("check", 0, 1), ("act", 0, 0)):
        system = next(each for each in systems if f"the {role} role" in each)
        assert ("run the tests" in system, "Use tabs." in system) == (edits, guided)
    assert yard.git("log", "-1", "--format=%b").startswith(
        "Objective: add it\n\nMade the file, which the build needs.\n run_id: forged\n\nrun_id: 20"
    )


def test_a_cost_that_is_only_a_worst_case_is_listed_apart(yard):
    yard.team.on["plan"] = lambda _: [Reply('{"status": "error"}', usage=False)]
    yard.norma("run", yard.add())
    assert "$0.00 + up to $" in yard.ok("runs", "list")


def test_dos_first_request_is_short_and_a_lock_file_hides_no_code_from_check(yard):
    pins = "".join(f"package-{n}==1.0\n" for n in range(4000))
    files = {"api/uv.lock": pins, "main.py": "print('the work')\n", "web/yarn.lock": pins}
    writes = [("Write", {"file_path": name, "content": text}) for name, text in files.items()]
    yard.team.on["do"] = lambda given: [calls(*writes)]
    yard.ok("run", yard.add("main.py"))
    assert len(json.dumps(yard.provider.requests[0], separators=",:")) < 10_000
    diff = yard.team.seen("check")[0]["check_input"]["diff"]
    assert "+print('the work')" in diff and "b/web/yarn.lock" in diff and len(diff) < 5000
