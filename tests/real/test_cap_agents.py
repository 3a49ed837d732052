"""The real Claude Code and Codex under a cap, with their default models and settings."""

import itertools
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
from orchestrator.yard import Yard
from protocols.isolation import isolated
from provider import Provider, Status
from real.agent_provider import AgentProvider, Turn

from norma import Budget, Money, OverBudget, SetupError
from norma.protocols.acp import AcpAgent

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

TASK = "THE-TASK"
QUIET = dict.fromkeys(
    ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"], "1"
)


def installed(path):
    return str(Path(os.environ["REAL_AGENTS"], path))


class ClaudeCode:
    kind, adapter = "claude_code_acp", ".bin/claude-agent-acp"
    long_reply = 22_000

    def __init__(self):
        machine = "arm64" if platform.machine() == "aarch64" else "x64"
        program = installed(f"@anthropic-ai/claude-code-linux-{machine}/claude")
        self.command = [program, "-p", TASK, "--permission-mode", "auto"]  # As in a terminal.

    def configure(self, home, url=None):
        (home / ".claude").mkdir(exist_ok=True)
        env = QUIET | ({"ANTHROPIC_BASE_URL": url} if url else {})
        (home / ".claude/settings.json").write_text(json.dumps({"env": env}))

    def write(self, path, **more):
        return Turn(call=("Write", {"file_path": str(path), "content": "hello\n"}), **more)

    def whole_task(self, provider, folder):
        # Only the server's check lets this one run.
        yield Turn(call=("Bash", {"command": "python3 -c \"print('hello')\" > a.txt"}))
        yield Turn(call=("ToolSearch", {"query": "select:WebSearch"}))
        yield Turn(call=("WebSearch", {"query": "Oslo"}))
        scout = {"description": "Scout", "prompt": "THE-SUBTASK", "run_in_background": False}
        yield Turn(call=("Agent", scout))
        yield Status(400, "prompt is too long: 1000001 tokens > 1000000 maximum")
        provider.compactions += "summary" in json.dumps(provider.requests[-1]["messages"][-2:])
        yield Turn(f"<summary>{TASK} is nearly done.</summary>")


class Codex:
    kind, adapter = "codex_acp", ".bin/codex-acp"
    long_reply = 6500

    def __init__(self):
        self.command = [installed(".bin/codex"), "exec", "--sandbox", "workspace-write", TASK]

    def configure(self, home, url=None):
        lines = ["check_for_update_on_startup=false", "analytics.enabled=false"]
        lines.append("features.plugins=false")
        if url:
            own = f'name="OpenAI", base_url="{url}/v1", env_key="OPENAI_API_KEY"'
            lines += ['model_provider="own"', f"model_providers.own={{{own}}}"]
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text("\n".join(lines))

    def write(self, path, **more):
        patch = f"*** Begin Patch\n*** Add File: {path}\n+hello\n*** End Patch"
        return Turn(call=("exec", f"text(await tools.apply_patch({json.dumps(patch)}))"), **more)

    def whole_task(self, provider, folder):
        yield self.write(folder / "a.txt")
        yield Turn(call=("exec", 'text(await tools.web__run({search_query: [{q: "Oslo"}]}))'))
        scout = {"task_name": "scout", "message": "THE-SUBTASK", "fork_turns": "none"}
        yield Turn(call=("collaboration.spawn_agent", scout))
        yield Turn(call=("collaboration.wait_agent", {"timeout_ms": 10_000}))
        for _ in range(10):
            if not provider.compactions:  # It fills its window.
                yield Turn(call=("exec", f"text(1) // {'long ' * 100_000}"), tokens=125_000)


AGENTS = pytest.mark.parametrize("kind", [ClaudeCode, Codex])


def is_the_scouts(body):
    """Whether a request is the subagent's. In auto mode, Claude Code's is also told the task."""
    if "messages" in body:
        return "THE-SUBTASK" in json.dumps(body["messages"][0])
    said = json.dumps(body["input"])
    return "THE-SUBTASK" in said and TASK not in said


def following(turns, task=TASK):
    """A model that takes these turns in the task's own conversation, and is brief in any other."""

    def answer(body):
        said = json.dumps(body.get("messages") or body["input"])
        is_main = task in said and (body.get("tools") or "additional_tools" in said)
        wants_title = "format" in body.get("text", {})
        if is_the_scouts(body) and "messages" in body:
            return Turn(call=("SubagentHandback", {"message": "Scouted."}))
        if not is_main or wants_title or '"compaction_trigger"' in said:
            return Turn("Scouted.")
        return next(turns, Turn())

    return answer


def cap(agent, provider, folder, home, cost, *, in_config):
    """With `in_config`, only the agent's own config has the provider's address."""
    folder.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    agent.configure(home, provider.url if in_config else None)
    env = {name: text for name, text in provider.env.items() if not (in_config and "URL" in name)}
    return subprocess.run(
        [sys.executable, "-m", "norma", "cap", "--cost", str(cost), "--", *agent.command],
        cwd=folder,
        env=os.environ | env | QUIET,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def booked(done):
    said = re.search(r"norma: spent (\S+)(?: \+ up to (\S+))?", done.stderr)
    return sum(Money.parse(each).micros for each in said.groups() if each)


def finishes_a_whole_task(agent, folder, home, in_config):
    with AgentProvider() as provider:
        provider.answer = following(agent.whole_task(provider, folder))
        done = cap(agent, provider, folder, home, 100, in_config=in_config)
    assert (done.returncode, done.stdout.strip()) == (0, "Done."), done.stderr[-3000:]
    assert "norma: refused" not in done.stderr and booked(done) == provider.bill
    assert (folder / "a.txt").read_text() == "hello\n"
    assert (provider.searches, provider.compactions) == (1, 1)
    assert any(map(is_the_scouts, provider.requests))


def is_stopped_on_a_task_without_end(agent, folder, home, in_config):
    with AgentProvider() as provider:
        files = (folder / f"{number}.txt" for number in itertools.count())
        provider.answer = following(agent.write(file, tokens=2000) for file in files)
        done = cap(agent, provider, folder, home, 1, in_config=in_config)
    assert done.returncode == 4 and "raise the cost limit" in done.stderr, done.stderr[-3000:]
    assert 700_000 < provider.bill == booked(done) <= 1_000_000


def finishes_a_task_of_six_tenths_of_the_cap(agent, folder, home):
    """One long reply after a short one is the shape that a lowered limit cuts soonest."""
    with AgentProvider() as provider:
        long = agent.write(folder / "b.txt", tokens=agent.long_reply)
        provider.answer = following(iter([agent.write(folder / "a.txt"), long]))
        done = cap(agent, provider, folder, home, 1, in_config=False)
    assert done.returncode == 0 and not provider.cut, done.stderr[-3000:]
    assert 590_000 < provider.bill < 620_000 and (folder / "b.txt").exists()


@AGENTS
@isolated
def test_it_does_the_work_that_fits_the_cap_and_no_more(kind, tmp_path, scratch_home):
    """The cases share one isolated process and one home, which are slow to set up."""
    agent = kind()
    for in_config in (False, True):
        for case in (finishes_a_whole_task, is_stopped_on_a_task_without_end):
            case(agent, tmp_path / f"{case.__name__}-{in_config}", scratch_home, in_config)
    finishes_a_task_of_six_tenths_of_the_cap(agent, tmp_path / "long", scratch_home)


@AGENTS
@isolated
def test_its_acp_adapter_lands_a_task_under_a_cap(kind, tmp_path, scratch_home, monkeypatch):
    agent = kind()
    with AgentProvider() as provider, Provider() as for_other_roles:
        yard = Yard(tmp_path / "project", for_other_roles)

        def turns():
            [worktree] = list(yard.root.glob(".norma/runs/*/w*/"))
            yield agent.write(worktree / "a.txt")
            yield Turn("{}")

        provider.answer = following(turns(), task="Add a.txt")
        agent.configure(scratch_home, provider.url)
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, provider.env[name])
        block = {"type": agent.kind, agent.kind: {"cmd": [installed(agent.adapter)], "env": QUIET}}
        yard.configure({}, {"do": "it"}, {"it": block})
        yard.ok("run", yard.add(), "--cost", "5")
    assert yard.landed() == ["feat: Add a.txt"]
    assert 0 < provider.bill == yard.runs()[0]["cost_micros"] - for_other_roles.bill


@isolated
async def test_a_refusal_is_never_codexs_answer(tmp_path, scratch_home):
    Codex().configure(scratch_home)
    with AgentProvider() as provider:
        options = {"root": tmp_path, "env": provider.env}
        agent = AcpAgent([installed(Codex.adapter)], **options)
        assert (await agent.run(TASK, budget=Budget(cost=1))).text == "Done."
        with pytest.raises(OverBudget):
            await agent.run(TASK, budget=Budget(cost=0.01))
        options["env"] |= {"CODEX_CONFIG": '{"model": "unlisted"}'}
        with pytest.raises(SetupError, match="price of .*unlisted is unknown"):
            await AcpAgent([installed(Codex.adapter)], **options).run(TASK, budget=Budget(cost=1))
    assert not (scratch_home / ".codex/auth.json").exists()
