import json

import pytest
from orchestrator.contract import Contract

from norma.core.failures import SetupError
from norma.orchestrator.backlog import Task
from norma.orchestrator.backlog.builtin import BuiltinBacklog
from norma.orchestrator.backlog.selection import choose
from norma.orchestrator.backlog.task import Link, check_id, verify_commands

LINES = [
    {"id": "web-1", "title": "É\u2028", "issue_type": "Epic ", "design": "kept", "assignee": None,
     "created_at": "2030-01-01 05:30:00+05:30"},
    {"id": "web-1.1", "title": "B",
     "dependencies": [{"depends_on_id": "web-1", "type": "parent-child"}]},
]  # fmt: skip
JSONL = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in LINES)


@pytest.fixture
def backlog(tmp_path):
    yield (opened := BuiltinBacklog(tmp_path / "backlog.db"))
    opened.release()


class TestBuiltin(Contract):
    pass


@pytest.mark.parametrize(
    "text",
    [
        "Objective: x\nArtifact: y\nVerify:\n- make a\n- make b\n\nThat is all.",
        "verify:\r\n\r\n  * `make a`\r\n\r\n  * `make b` (it must pass)\r\nNotes: none",
        "**Verify:** make a\n1. Run `make b` and see\n**Acceptance Criteria:**\n- AC1: no",
        "## Verify\n```sh\n# first\n$ make a\n\nmake\\\nb\n```\nProse.\n## Next\n- no",
        "Verify:\nmake a\nmake b\n\nProse.",
        "- Verify: make a\n- Artifact: y\nVERIFY: make b\nProse.",
        "Verify:\n- make\xa0a\n-\xa0make b",
        "Objective: x. Artifact: y. Verify: make a\n- [ ] make b\nPlease verify: rm it",
    ],
)
def test_verify_commands_are_read_as_people_write_them(text):
    assert verify_commands(text) == ["make a", "make b"]


def test_shell_that_looks_like_markup_is_left_alone():
    lines = ['test "`cat a`" = b', "CI=1 make test:unit", "ls *.py", "! grep -q 'TODO: x' a"]
    assert verify_commands("Verify:\n" + "\n".join(lines)) == lines


def test_criteria_come_from_their_field_or_the_description():
    text = "- AC3: three\n\n* four\nac3: five"
    expected = [("AC3", "three"), ("AC4", "four"), ("AC5", "five")]
    for task in (
        Task("a", "A", "Acceptance Criteria: no", acceptance_criteria=text),
        Task("a", "A", f"Goal\n**Acceptance Criteria:**\n{text}\nVerify:\n- make"),
    ):
        assert [(each.id, each.text) for each in task.criteria] == expected


@pytest.mark.parametrize("id", ["", "-x", "a/b", "a..b", "a.lock", "a.", "a b", "a\n", "a" * 101])
def test_an_id_must_be_safe_in_a_branch_and_a_path(id):
    with pytest.raises(SetupError):
        check_id(id)


def test_the_order_of_choice():
    full = "Objective: x\nArtifact: y\nVerify: z"
    order = [
        Task("in-feature", "", priority=4, dependencies=(Link("feature", "parent-child"),)),
        Task("in-epic", "", priority=4, dependencies=(Link("epic", "parent-child"),)),
        Task("complete", "", full, priority=3),
        Task("urgent", "", priority=0),
        Task("verified", "", "verify: z", created_at="3"),
        Task("old", "", created_at="1"),
        Task("a", "", created_at="2"),
        Task("b", "", created_at="2"),
    ]
    tasks = {task.id: task for task in [*order, Task("feature", ""), Task("epic", "")]}
    for start, task in enumerate(order):
        assert choose(order[start:][::-1], tasks, ["feature", "epic"])[0] is task


@pytest.mark.parametrize(
    "data",
    [JSONL.encode("utf-8-sig"), JSONL.encode("utf-16"), JSONL.replace("\n", "\r\n\r\n").encode()],
)
def test_an_import_keeps_fields_that_we_do_not_know(backlog, data):
    assert backlog.load(data, "a.jsonl") == 2
    assert [task.id for task in backlog.ready()] == ["web-1.1"]
    assert backlog.get("web-1").created_at.startswith("2030-01-01T00:00:00")
    backlog.close("web-1.1", "Done")
    first = json.loads(backlog.export().splitlines()[0])
    assert (first["title"], first["design"], first["status"]) == ("É\u2028", "kept", "closed")


@pytest.mark.parametrize(
    "line", ["{", '{"id": "../a", "title": "A"}', '{"id": "web-1", "title": "B"}']
)
def test_a_wrong_line_is_named_and_nothing_is_imported(backlog, line):
    with pytest.raises(SetupError, match="a.jsonl:3 is not a task"):
        backlog.load(f"{JSONL}{line}".encode(), "a.jsonl")
    assert backlog.all() == {}


def test_the_commands(yard):
    yard.put({"a.jsonl": JSONL})
    yard.ok("tasks", "import", "a.jsonl")
    id = yard.ok("tasks", "add", "Clear\x1b[2J", "-d", "Verify: make")
    yard.ok("tasks", "dep", id, "web-1.1")
    yard.ok("tasks", "assign", id, "ann")
    assert "Clear\\x1b[2J  @ann" in yard.ok("tasks", "list")
    assert id not in yard.ok("tasks", "list", "--ready")
    assert "waits for: web-1.1\nruns: make" in yard.ok("tasks", "show", id)
    yard.ok("tasks", "close", "web-1.1")
    assert yard.ok("tasks", "list", "--ready").startswith(id)
    assert yard.ok("tasks", "export").count('"status":"closed"') == 2
    assert "new line was meant" in yard.norma("tasks", "add", "A", "-d", "x\\nVerify: y").err
