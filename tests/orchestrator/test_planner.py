import sys

import pytest
from orchestrator.yard import actor, calls, texts, write


def proposal(after=("one",), verify="test -f b", objective="Add it"):
    tasks = [
        {"key": "one", "title": "Add a", "verify": ["test -f a"], "criteria": ["It is there"]},
        {"key": "two", "title": "Add b", "verify": [verify], "after": after},
    ]
    tasks = [{"objective": objective, "artifact": "A file", **task} for task in tasks]
    epic = {"title": "Files", "goal": "Have them", "features": [{"title": "Both", "tasks": tasks}]}
    return calls(("tasks_propose", {"epic": epic}))


@pytest.fixture
def talk(yard, tmp_path, monkeypatch):
    def typing(*lines):
        (tmp_path / "typed").write_text("\r\n".join(lines))
        with (tmp_path / "typed").open() as typed:
            monkeypatch.setattr(sys, "stdin", typed)
            return yard.ok("plan", "repl")

    return typing


def test_a_plan_is_written_only_after_a_yes(yard, talk):
    yard.configure(
        swarm={"primary_role": "a", "roles": {"a": {"assignee": "lead", "instruction": "x"}}}
    )
    yard.provider.script(write("a"), proposal(), "There.", "As you like.", "Yes to what?")
    said = talk("Make files", "no", "", "yes", "quit", "yes")
    assert "Task two: Add b (after one)" in said and "- test -f b" in said
    assert "Nothing was written" in said and yard.tasks() == [] and not (yard.root / "a").exists()

    yard.provider.script(proposal(), "There.")
    assert "features 1, tasks 2" in talk("Make files", "Yes")
    assert [(task["issue_type"], task["assignee"], task["labels"]) for task in yard.tasks()] == [
        (kind, "lead", []) for kind in ("epic", "feature", "task", "task")
    ]
    yard.ok("loop", "--until-idle", "--jobs", "2")
    assert yard.landed() == ["feat: Add a", "feat: Add b"]
    assert {task["status"] for task in yard.tasks()} == {"closed"}


def test_a_proposal_that_cannot_work_goes_back_to_the_model(yard, talk):
    wrong = (
        proposal(["on"]),
        proposal(["two"]),
        proposal(verify="a\nb"),
        proposal(objective="x Verify: y"),
    )
    yard.provider.script(*wrong, "Sorry.")
    assert "Write this" not in talk("Go")
    heard = "\n".join(texts(yard.provider.requests[-1]))
    assert "did you mean one?" in heard and "wait for one another" in heard
    assert heard.count("one plain line") == 2


def test_another_program_plans_in_a_copy(yard, talk):
    yard.configure(providers={"it": actor("other=rm README")}, planner={"provider": "it"})
    assert "Done." in talk("Go")
    assert yard.git("status", "--short") == ""
