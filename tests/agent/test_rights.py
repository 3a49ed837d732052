"""Rules and the sandbox, where a call's own input does not tell the whole story."""

import json
import sys
from pathlib import Path

import pytest

from norma import Agent, Permissions, SetupError, Skills
from norma.permissions import Sandbox
from norma.protocols.acp import AcpAgent
from norma.protocols.mcp import Servers
from norma.testing import Scripted, call
from norma.tools import coding_tools
from norma.tools.shell.terminals import open_tool, shell_send

PUPPET = [sys.executable, "-S", str(Path(__file__).parents[1] / "protocols" / "puppet.py")]
sandboxed = pytest.mark.skipif(bool(Sandbox.problem()), reason="it needs a sandbox")


@pytest.fixture
def guest(tmp_path, scratch_home):
    env = {"HEARD": str(scratch_home / "heard"), "MANNER": "{}"}
    return lambda **options: AcpAgent(PUPPET, root=tmp_path, env=env, **options)


async def delegated(child, steps, **settings):
    model = Scripted(call("helper", prompt=json.dumps(steps)), "Relayed.")
    parent = Agent(model, tools=[child.as_tool("helper", "Helps.")], **settings)
    return (await parent.run("Go.")).calls[0].text


async def test_an_acp_agent_works_in_a_batch_and_as_a_tool(guest):
    items = guest().map(["a", "b"], prompt=lambda word: json.dumps([["say", f"{word}!"]]))
    assert sorted([item.output async for item in items]) == ["a!", "b!"]
    assert await delegated(guest(), [["say", "Found."]]) == "Found."


async def test_a_rule_for_a_server_that_is_down_is_no_typo(tmp_path):
    def query() -> None: ...

    def agent(rule):
        servers = Servers({"store1": [query], "store2": {"command": str(tmp_path / "missing")}})
        tools = [Skills(tmp_path, tools=[servers])]
        return Agent(Scripted("Done."), tools=tools, permissions=Permissions(deny=[rule]))

    assert (await agent("mcp__store2").run("Go.")).text == "Done."
    with pytest.raises(SetupError, match="did you mean"):
        await agent("mcp__stroe1").run("Go.")


@sandboxed
@pytest.mark.parametrize("outside", [False, True])
async def test_typing_into_a_shell_outside_the_sandbox_is_judged_so(tmp_path, outside):
    def send(request):
        name = json.loads(request.messages[-1].results[0].text)["session_id"]
        return call("shell_send", session_id=name, text="make", wait=False)

    model = Scripted(call("shell_open", command="cat", unsandboxed=outside), send, "Done.")
    permissions = Permissions(
        allow=["shell_open", "shell_send"], approve=lambda asked: asked.name == "shell_open"
    )
    agent = Agent(model, tools=[open_tool({}), shell_send], root=tmp_path, permissions=permissions)
    calls = (await agent.run("Go.")).calls
    assert [each.status for each in calls] == ["ok", "denied" if outside else "ok"]


@sandboxed
async def test_an_acp_subagent_gets_no_credit_for_its_parents_sandbox(guest):
    make = ["ask", {"kind": "execute", "rawInput": {"command": "make"}}]
    for child in (guest(), guest(permissions=Permissions("bypassPermissions"))):
        assert await delegated(child, [make], permissions=Permissions("auto")) == "id-reject_once"


async def test_an_agent_cannot_change_a_journal_that_lies_in_its_project(tmp_path):
    steps = [call("Delete", path="runs.db"), call("Write", file_path="runs.db-wal", content="")]
    agent = Agent(
        Scripted([*steps, call("Bash", command="rm runs.db")], "Done."),
        tools=coding_tools(),
        root=tmp_path,
        journal=tmp_path / "runs.db",
        permissions=Permissions("bypassPermissions"),
    )
    assert [each.status for each in (await agent.run("Go.")).calls] == ["denied"] * 3
