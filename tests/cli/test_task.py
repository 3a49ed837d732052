"""`norma -p` and `norma demo`, as real processes."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from provider import Reply, Status

from norma.cli.assembly import Flags
from norma.cli.main import norma as command

NORMA = [sys.executable, "-W", "error", "-m", "norma"]


@pytest.fixture
def flags(provider, tmp_path):
    model = ["--model", "test", "--base-url", f"{provider.url}/v1", "--api-key", "dummy-key-123"]
    return [*model, "--price", "3,15", "--dir", str(tmp_path)]


def norma(*arguments, input=""):
    return subprocess.run([*NORMA, *arguments], input=input, capture_output=True, text=True)


def test_a_task_edits_the_project_and_a_pipe_gets_only_the_answer(provider, flags, tmp_path):
    (tmp_path / "AGENTS.md").write_bytes(b"\xef\xbb\xbfUse tabs.\r\n")
    write = ("Write", {"file_path": "a.txt", "content": "hi"})
    provider.script(Reply("Writing.", [write]), Reply("Void", then="drop"), "Done \x1b[2J.")
    done = norma(
        *flags, "-p", "Write it.", "--allow", "Edit(*.txt)", "--cost", "$1", input="A log."
    )
    assert (done.returncode, done.stdout) == (0, "Done \\x1b[2J.\n")
    assert (tmp_path / "a.txt").read_text() == "hi"
    assert re.search(
        r"2 turns, [\d,]+ tokens in and \d+ out, \$\S+ \+ up to \$\S+, \S+ s", done.stderr
    )
    system, prompt = provider.requests[0]["messages"]
    assert "\n\nUse tabs." in system["content"]
    assert re.fullmatch(r"<situation>.*</situation>\n\nWrite it.\n\nA log.", prompt["content"])


def test_a_result_names_its_call_unless_it_stands_right_below_it(provider, flags):
    both = Reply(calls=[("LS", {"path": "."}), ("Glob", {"pattern": "*"})])
    provider.script(both, Reply(calls=[("LS", {"path": "."})]), "Seen.")
    lines = norma(*flags, "-p", "Look.").stderr.splitlines()
    assert sorted(lines[:4]) == ["  Glob(*): ok", "  LS(.): ok", "> Glob(*)", "> LS(.)"]
    assert lines[4:6] == ["> LS(.)", "  ok"]


def test_json_lines_end_with_done_and_denials_are_reported(provider, flags, tmp_path):
    provider.script(Reply(calls=[("Bash", {"command": "touch a"})]), "I may not.")
    done = norma(*flags, "--provider", "anthropic", "-p", "Go.", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [each["status"] for each in lines if each["type"] == "tool_result"] == ["denied"]
    assert (lines[-1]["reason"], round(lines[-1]["cost"] * 1e6)) == ("completed", provider.bill)
    assert "1 call was denied (Bash)" in done.stderr and "--allow 'Bash(" in done.stderr
    assert not (tmp_path / "a").exists() and provider.paths[0] == "/v1/messages"


def test_the_commonest_flags_work_with_one_dash():
    given = ["-provider", "openai", "-model", "gpt-4o", "-system", "a.md", "-yes", "-p", "Go."]
    got = command.make_context("norma", given).params
    wanted = {"provider": "openai", "model": "gpt-4o", "system": "a.md", "yes": True}
    assert got.items() >= (wanted | {"prompt": "Go."}).items()


LOOK = Reply(calls=[("LS", {})])


@pytest.mark.parametrize(
    ("more", "steps", "code", "said"),
    [
        ([], [Status(401, "Bad key dummy-key-123")], 3, r"Bad key \[key\]; check the key"),
        ([], [Status(404, "No model test")], 3, "check the model's name"),
        (["--base-url", "http://127.0.0.1:1"], [], 3, "refused; start the server at"),
        (["--base-url", "localhost:1"], [], 2, "not a base URL"),
        (["--provider", "antropic"], [], 2, "did you mean anthropic"),
        (["--cost", "ten"], [], 2, "0.50"),
        (["--time", "soon"], [], 2, "min"),
        (["--max-turns", "few"], [], 2, "--max-turns"),
        (["--deny", "Bash(rm"], [], 2, r"Bash\(rm"),
        (["--system", "missing.md"], [], 2, "cannot read missing.md"),
        (["--cost", "0.001"], [], 4, "raise the cost limit"),
        (["--time", "1s"], [Reply(then="hang")], 5, "raise the time limit"),
        (["--max-turns", "1"], [LOOK], 6, "raise the turn limit"),
        (["--verify", "false"], ["Done!"] * 4, 14, "`false` fails"),
    ],
)
def test_each_failure_is_one_line_with_its_own_exit_code(provider, flags, more, steps, code, said):
    provider.script(*steps)
    done = norma(*flags, *more, "-p", "Go.")
    assert (done.returncode, done.stdout) == (code, "")
    assert re.fullmatch(f"norma: .*{said}.*", done.stderr.splitlines()[-1])
    assert "Traceback" not in done.stderr and "dummy-key-123" not in done.stderr


def test_the_model_comes_from_a_key_variable_or_the_user_is_told_what_to_set(provider, monkeypatch):
    assert "ANTHROPIC_API_KEY" in norma("-p", "Hi.").stderr
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    provider.script("Hello.")
    assert norma("-p", "Hi.", "--cost", "0.50").stdout == "Hello.\n"


def test_openai_model_names_the_model_unless_norma_has_one(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_MODEL", "qwen3:8b")
    assert Flags(root=str(tmp_path)).make_model().name.endswith("qwen3:8b")
    monkeypatch.setenv("NORMA_MODEL", "openai:mine")
    assert Flags(root=str(tmp_path)).make_model().name.endswith("mine")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_no_child_and_a_session_that_goes_on(provider, flags, tmp_path, number):
    mark = f"600.{os.getpid()}{number}"
    command = f"(trap '' TERM; sleep {mark}) & touch begun; sleep {mark}"
    provider.script(Reply(calls=[("Bash", {"command": command})]), "Carried on.")
    with subprocess.Popen([*NORMA, *flags, "--yes", "-p", "Go."], stdin=subprocess.DEVNULL) as task:
        while not (tmp_path / "begun").exists() and task.poll() is None:
            time.sleep(0.01)
        task.send_signal(number)
    assert task.returncode == 130
    assert mark not in subprocess.check_output(["ps", "-eo", "args"], text=True)
    assert norma(*flags, "--continue", "-p").stdout == "Carried on.\n"
    result, situation = provider.requests[-1]["messages"][-2:]
    assert "unknown" in result["content"] and "need approval" in situation["content"]


def test_the_demo_fixes_the_test_and_is_then_stopped_by_its_budget():
    done = norma("demo")
    assert done.returncode == 0 and "scripted" in done.stdout
    assert re.search(r"Exit code 1.*Edit\(cart.py\).*they pass.*left of \$0.05", done.stdout, re.S)


def test_importing_and_help_load_nothing_heavy():
    code = "import sys, norma.cli.main; from norma import Agent; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "pydantic", "rich", "mcp", "genai_prices", "sqlite3"} & set(loaded)


def test_a_script_exits_without_warnings_though_it_closes_nothing(provider, tmp_path):
    provider.answer = "Hi."
    code = f"""
import asyncio
from norma import Agent, Model
agent = Agent(Model("llamacpp:m", base_url="{provider.url}/v1"), journal="{tmp_path}/j.db")
print(agent.run_sync("1").text, asyncio.run(agent.run("2")).text, asyncio.run(agent.run("3")).text)
"""
    done = subprocess.run([sys.executable, "-X", "dev", "-c", code], capture_output=True, text=True)
    assert (
        done.stdout == "Hi. Hi. Hi.\n"
        and "Warning" not in done.stderr
        and "nclosed" not in done.stderr
    )


def test_a_continued_run_keeps_its_deny_rules_and_its_verify_command(provider, flags):
    provider.script(LOOK, Reply(calls=[("Read", {"file_path": "notes"})]), "Done!")
    guards = ["--deny", "Read(notes)", "--verify", "false"]
    assert norma(*flags, *guards, "--max-turns", "1", "-p", "Go.").returncode == 6
    done = norma(*flags, "--max-turns", "3", "--continue", "-p")
    assert done.returncode == 6 and "Read(notes) forbids" in done.stderr
    assert "`false` fails" in done.stderr


def test_a_verify_command_gets_a_secret_only_when_it_is_named(provider, flags, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "dummy")
    provider.answer = lambda body: "Done."
    task = [
        *flags,
        "-p",
        "Go.",
        "--verify",
        "set -u; echo == 1 failed ==; test $SECRET_KEY = dummy",
    ]
    failed = norma(*task)
    assert failed.returncode == 14
    assert "unbound variable [Exit code" in failed.stderr
    assert "Commands do not get SECRET_KEY" in failed.stderr
    assert norma(*task, "--env", "SECRET_KEY").returncode == 0
    assert "names of variables" in norma(*task, "--env", "SECRET_KEY=dummy").stderr


def test_the_config_gives_the_model_its_options_once_trusted(provider, flags, tmp_path):
    (tmp_path / ".norma").mkdir()
    (tmp_path / ".norma/config.yaml").write_text(
        "options:\n  Temperature: 0.25\n  headers: {X-Team: blue}\n  guards: {stall: 900}\n"
        "permissions: {network: true, env: [OPENAI_API_KEY], writable: [..]}\n"
    )
    provider.answer = lambda body: "Done."
    ignored = norma(*flags, "-p", "Go.").stderr
    assert all(key in ignored for key in ("options", "network", "env", "writable"))
    assert norma(*flags, "-p", "Go.", "--trust").returncode == 0
    assert [each.get("temperature") for each in provider.requests] == [None, 0.25]


def test_claude_md_is_read_only_where_there_is_no_agents_md(tmp_path):
    (tmp_path / "CLAUDE.md").write_text("Three spaces.")
    assert Flags(root=str(tmp_path)).system_prompt().endswith("CLAUDE.md says:\n\nThree spaces.")
    (tmp_path / "AGENTS.md").write_text("Tabs.")
    assert "Three spaces." not in Flags(root=str(tmp_path)).system_prompt()
