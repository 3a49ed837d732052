import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from chat.terminal import NORMA, flags_for
from provider import Reply, Status

pytestmark = pytest.mark.slow

SERVER = """
import json, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "stock", "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    result, unknown = results.get(request["method"]), {"code": -32601, "message": "unknown"}
    if "id" in request:
        answer = {"result": result} if result else {"error": unknown}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def piped(provider, project, lines, *flags):
    command = [*NORMA, *flags_for(provider), *flags]
    done = subprocess.run(command, input=lines.encode(), cwd=project, capture_output=True)
    return done.returncode, done.stdout.decode(), " ".join(done.stderr.decode().split())


def last_conversation(provider):
    messages = provider.requests[-1]["messages"][1:]
    return [each["content"].rpartition("</situation>\n\n")[2] for each in messages]


def write(name):
    return Reply(calls=[("Write", {"file_path": name, "content": "hi"})])


def test_a_prompt_a_line_with_answers_among_them(provider, project):
    options = [{"label": label} for label in ("red", "green", "blue")]
    question = {"question": "Which?", "options": options, "multiSelect": True}
    provider.script(
        write("yes"),
        write("no"),
        Reply(calls=[("AskUserQuestion", {"questions": [question]})]),
        "One.",
        write("unanswered"),
        "Two.",
        "Three.",
        "Four.",
    )
    lines = "\ufeffFirst\r\nY\r\nNo, not there\r\n1, 3\r\n\r\nSecond\nThird\n"
    lines += "/reset\n/etc/hosts is odd\n/exit\nNever"
    code, out, log = piped(provider, project, lines)
    assert (code, out) == (0, "One.\nTwo.\nThree.\nFour.\n")
    assert "\x1b" not in log and "│ + hi" in log
    assert [name for name in ("yes", "no", "unanswered") if (project / name).exists()] == ["yes"]
    assert provider.requests[0]["messages"][-1]["content"].endswith(">\n\nFirst")
    assert "said no: not there" in provider.requests[2]["messages"][-1]["content"]
    assert '["red","blue"]' in provider.requests[3]["messages"][-1]["content"]
    assert provider.requests[-2]["messages"][-1]["content"] == "Third"
    assert last_conversation(provider) == ["/etc/hosts is odd"]


def test_a_failure_is_told_and_sets_the_exit_code_but_later_lines_are_done(provider, project):
    provider.script(Status(401, "bad key"), "Fine.")
    code, out, log = piped(provider, project, "One\n/hlep\n/mode odd\n/budget lots\n/fork a\nTwo")
    assert (code, out) == (3, "Fine.\n")
    for words in ("bad key", "did you mean /help?", "not a permission mode", "not an amount"):
        assert words in log


def test_the_commands(provider, project):
    skill = project / ".norma/skills/greet/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Says hello.\n---\nWave at $ARGUMENTS.")
    provider.script(*(f"Reply {n}. " + " ".join(map(str, range(900))) for n in range(3)))
    provider.answer = lambda body: "In short."
    lines = [
        "/help",
        "/skills",
        "/greet Ann",
        "/fork first",
        "Two",
        "/fork second",
        "/model other 1,2",
        "/budget 5",
        "/budget 10min",
        "/budget 80 turns",
        "/mode ACCEPTEDITS",
        "Three",
        "/compact",
        "/cost",
        "/resume first",
        "/rewind 1",
        "/mode",
        "/mcp",
        "Last",
    ]
    code, _, log = piped(provider, project, "\n".join(lines))
    assert code == 0, log
    assert "/greet Says hello." in log and "Wave at Ann." in json.dumps(provider.requests[0])
    assert [each["model"] for each in provider.requests[1:3]] == ["qwen3-coder", "other"]
    assert "Up to $5.00 for this chat, and 10min and 80 turns for each prompt." in log
    assert "Mode: acceptEdits." in log and "Mode: default." in log
    assert "Compacted 6 messages" in log and "no MCP servers" in log
    last = json.dumps(provider.requests[-1]["messages"])
    assert "Reply 0." in last and "Reply 1." not in last


def test_another_provider_gets_neither_the_key_nor_the_address(provider, project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{provider.url}/other")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-other-key")
    provider.script("Hello.")
    assert piped(provider, project, "/model anthropic:test 1,2\nHi")[:2] == (0, "Hello.\n")
    assert provider.paths[0].startswith("/other/")
    assert provider.headers[0]["x-api-key"] == "dummy-other-key"


def test_a_named_budget_still_binds_after_the_chats_own_is_changed(provider, project):
    subprocess.run([*NORMA, "budget", "set", "team", "--cost", "0.001"], check=True)
    code, _, log = piped(provider, project, "/budget 5\nHi\n/continue", "--budget", "team")
    assert code == 4 and log.count("the budget team has") == 2 and not provider.requests


def test_mcp_lists_each_servers_tools_or_its_fault(provider, project):
    servers = {
        "shop": {"command": sys.executable, "args": ["-c", SERVER]},
        "gone": {"command": "no-such-program"},
    }
    (project / ".norma/skills").mkdir(parents=True)  # The servers then stand behind the skills.
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    code, _, log = piped(provider, project, "/mcp", "--trust")
    assert code == 0 and "shop stock" in log and "no-such-program" in log


def test_bash_completes_commands_and_flags():
    script = """
    eval "$(norma completion bash)"
    for word in tru --max; do
        COMPREPLY=() COMP_WORDS=(norma $word) COMP_CWORD=1
        _norma_completion norma; echo "${COMPREPLY[@]}"
    done"""
    env = os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env) == b"trust\n--max-turns\n"


def test_clear_starts_afresh_and_a_rewind_names_its_copies(provider, project, monkeypatch):
    monkeypatch.setenv("TMPDIR", os.environ["HOME"])
    provider.script(write("c"), Reply(calls=[("Bash", {"command": "echo 2 > c"})]), "One.", "Two.")
    provider.answer = lambda body: "Three."
    code, _, log = piped(provider, project, "First\n/rewind 1\nSecond\n/clear\nThird", "--yes")
    copies = log.partition("commands had changed: ")[2].split()[0]
    assert code == 0 and Path(f"{copies}{project}/c").read_text() == "2\n"
    assert last_conversation(provider) == ["Third"]
