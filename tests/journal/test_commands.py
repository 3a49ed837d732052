"""`norma sessions` and `norma cost`."""

import json
import stat
import time

import pytest
from click.testing import CliRunner

from norma import Agent, Budget, NeedsApproval, Permissions, Price, SetupError
from norma.cli.main import norma as command
from norma.system.threads import run_blocking
from norma.testing import Ending, Scripted, call
from norma.tools import coding_tools

ESCAPE = "\x1b]0;title\x07"


@pytest.fixture
def norma(tmp_path, root):
    def run(*words):
        flags = ["--journal", str(tmp_path / "j.db"), "--dir", str(root)]
        return CliRunner().invoke(command, [*words, *flags], catch_exceptions=False).output

    return run


@pytest.fixture(autouse=True)
def session(tmp_path, root):
    """It wrote a file, with a subagent's help, and now waits to run a command."""

    def agent(*steps, **options):
        model = Scripted(*steps, price=Price(0, 0, request=0.01))
        return Agent(model, journal=tmp_path / "j.db", **options)

    agent(["Hello.", Ending(usage=False)], root=tmp_path).session("other").run_sync("Elsewhere")
    steps = call("helper", prompt="Think."), call("Write", file_path="a.txt", content="a")
    tools = [*coding_tools(), agent(f"An idea {ESCAPE}").as_tool("helper", "Helps.")]
    rules = Permissions("acceptEdits", sandbox=False)
    main = agent(
        *steps, call("Bash", command="touch b"), "Done.", tools=tools, root=root, permissions=rules
    )
    with pytest.raises(NeedsApproval):
        main.session("ticket-7").run_sync(f"Fix it {ESCAPE}")
    return main.session("ticket-7")


def resume(session):
    async def closing():
        async with session:
            return await session.resume()

    return run_blocking(closing())


def test_list_show_and_search_print_text_as_text(norma):
    listed, shown, found = (
        norma("sessions", *words) for words in (["list"], ["show", "tick"], ["search", "AN IDEA"])
    )
    assert "ticket-7" in listed and "needs_approval" in listed and "other" not in listed
    assert "turn 2, scripted, cost $0.01:" in shown and "An idea" in shown and "cost $0.04" in shown
    assert 'Waiting for approval: call_00003_1  Bash {"command":"touch b"}' in shown
    assert "turn 1: An idea" in found
    assert all("\x1b" not in each and "\\x1b" in each for each in (listed, shown, found))
    assert [each["id"] for each in json.loads(norma("sessions", "list", "-a", "--json"))] == [
        "ticket-7",
        "other",
    ]
    assert "There are more" in norma("sessions", "list", "-a", "-n", "1")
    assert json.loads(norma("sessions", "search", "elsewhere", "--json")) == []
    assert json.loads(norma("sessions", "show", "other", "--json"))["runs"][0]["cost"] == 10_000


def test_approve_then_rewind(norma, session, root):
    assert 'Bash {"command":"touch b"}' in norma("sessions", "approve", "ticket-7")
    with pytest.raises(SetupError, match="nothing to answer"):
        norma("sessions", "deny", "ticket-7")
    assert resume(session).text == "Done."
    *lines, _, last = norma("sessions", "rewind", "ticket-7", "--turn", "-3").splitlines()
    assert lines == ["Rewound to turn 1.", f"Removed: {root / 'a.txt'}", f"Removed: {root / 'b'}"]
    assert last == 'Undone only in those files: Bash {"command":"touch b"}'
    assert not list(root.iterdir())


def test_a_rewind_says_where_it_kept_what_a_command_changed(norma, root, tmp_path):
    steps = call("Write", file_path="c", content="1"), call("Bash", command="echo 2 > c"), "Done."
    agent = Agent(
        Scripted(*steps),
        root=root,
        tools=coding_tools(),
        journal=tmp_path / "j.db",
        permissions=Permissions("bypassPermissions"),
    )
    id = agent.run_sync("Go.").session_id
    said = norma("sessions", "rewind", id, "--turn", "0")
    copies = said.partition("had changed: ")[2].splitlines()[0]
    assert (root / f"{copies}{root}/c").read_text() == "2\n" and not (root / "c").exists()


def test_deny(norma, session):
    norma("sessions", "deny", "ticket-7", "call_00003_1", "--why", "Not today.")
    assert resume(session).calls[-1].text == "Denied: Not today."


def test_fork_export_delete_and_import(norma, tmp_path):
    assert norma("sessions", "fork", "ticket-7", "--turn", "1", "--id", "retry") == "retry\n"
    norma("sessions", "export", "retry", "-o", str(file := tmp_path / "out.jsonl"))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    shown = norma("sessions", "show", "retry")
    with pytest.raises(SetupError, match="whole id: did you mean ticket-7"):
        norma("sessions", "delete", "retry", "tick")
    norma("sessions", "delete", "retry", "ticket-7")
    assert "no sessions" in norma("sessions", "list")
    assert norma("sessions", "import", str(file), "--id", "back") == "back\n"
    assert norma("sessions", "show", "back") == shown


def test_cost(norma, root):
    heading, today, total = norma("cost").splitlines()
    assert heading.split()[:2] == ["Day", "Asks"] and total.endswith("$0.04 + up to $0.01")
    assert today.split()[:2] == [time.strftime("%Y-%m-%d"), "5"]
    report = json.loads(norma("cost", "--by", "project", "--by", "Model", "--here", "--json"))
    assert [(row["project"], row["model"], row["cost"]) for row in report["rows"]] == [
        (str(root), "scripted", 0.04)
    ]
    assert json.loads(norma("cost", "--since", "2999-01-01", "--json"))["total"]["asks"] == 0


def test_a_mistyped_journal_is_not_made(tmp_path):
    ran = CliRunner().invoke(command, ["sessions", "list", "--journal", str(tmp_path / "no.db")])
    assert "there is no journal" in str(ran.exception) and not (tmp_path / "no.db").exists()


def test_an_export_replaces_only_an_earlier_export(norma, tmp_path):
    for _ in range(2):
        norma("sessions", "export", "other", "-o", str(tmp_path / "out.jsonl"))
    with pytest.raises(SetupError, match="no earlier export"):
        norma("sessions", "export", "other", "-o", str(tmp_path / "j.db"))
    assert "ticket-7" in norma("sessions", "list")


def test_show_spells_out_the_calls_of_a_given_history(norma, tmp_path):
    look = {"id": "c", "function": {"name": "look", "arguments": '{"at":"sky"}'}}
    history = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "tool_calls": [look]},
        {"role": "tool", "tool_call_id": "c", "content": "Rain."},
    ]
    result = Agent(Scripted("Wet."), journal=tmp_path / "j.db").run_sync("So?", history=history)
    shown = norma("sessions", "show", result.session_id)
    assert '  assistant:\n    look {"at":"sky"}\n  tool:\n    Rain.\n' in shown


def test_an_untrusted_env_is_mentioned_only_if_it_has_settings(norma, root):
    (root / ".env").write_text("DATABASE_URL=x\n")
    assert "Ignored" not in norma("sessions", "list")
    (root / ".env").write_text("NORMA_JOURNAL=other.db\n")
    assert "Ignored the variables" in norma("sessions", "list")


def test_owners_are_listed_reported_expired_and_erased(norma, tmp_path):
    model = Scripted(*["ok"] * 3, price=Price(0, 0, request=0.25))
    budget = Budget(name="customers/{owner}", cost=5)
    agent = Agent(model, journal=tmp_path / "j.db", budget=budget)
    for id, owner, plan in (("a", "ana", "free"), ("b", "bob", "free"), ("c", "bob", "a=b")):
        agent.session(id, owner=owner, labels={"Plan": plan}).run_sync("Hi.")

    def costs(*flags):
        rows = json.loads(norma("cost", "--json", *flags))["rows"]
        return {next(iter(row.values())): row["cost"] for row in rows}

    heading, row = norma("sessions", "list", "--owner", "bob", "--label", "Plan=a=b").splitlines()
    assert "Owner  Labels" in heading and row.startswith("c ") and "bob    Plan=a=b" in row
    assert norma("sessions", "show", "a").startswith("Owner: ana\nLabels: Plan=free\n")
    assert costs("--by", "Label:Plan", "--owner", "bob") == {"free": 0.25, "a=b": 0.25}
    with pytest.raises(SetupError, match="needs a unit"):
        norma("sessions", "expire", "--older-than", "90")
    with pytest.raises(SetupError, match="NAME=VALUE"):
        norma("sessions", "list", "--label", "free")
    assert "expired: 2" in norma("sessions", "expire", "--older-than", "0s", "--label", "Plan=free")
    assert costs("--by", "owner", "--label", "Plan=free") == {"ana": 0.25, "bob": 0.25}
    assert "erased: 1" in norma("sessions", "erase", "--owner", "bob")
    assert costs("--by", "owner").keys() == {"", "ana"}
    assert [each["owner"] for each in json.loads(norma("budget", "list", "--json"))] == ["ana"]
