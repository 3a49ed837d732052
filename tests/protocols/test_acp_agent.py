import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from acp import RequestError, schema
from acp._transport import memory_transport_pair
from acp.connection import Connection
from click.testing import CliRunner
from provider import Reply

from norma import Agent, Budget, Permissions, Skills, events
from norma.cli.main import norma
from norma.protocols.acp import AcpAgent
from norma.protocols.acp.serving import serve
from norma.protocols.mcp import Servers
from norma.testing import Scripted, call
from norma.tools import coding_tools, todo_tool

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
PUPPET = [sys.executable, "-S", str(HERE / "puppet.py")]
UNRULY = [sys.executable, "-S", str(HERE / "unruly.py")]


class Editor:
    """It holds all that it is sent against the protocol's schema."""

    def __init__(self, root):
        self.root, self.updates, self.asked, self.faults = root, [], [], []
        self.choice = "allow_once"

    async def handle(self, method, params, is_notification):
        model = schema.SessionNotification if is_notification else schema.RequestPermissionRequest
        try:
            model.model_validate(params)
        except ValueError as fault:
            self.faults.append(fault)
        (self.updates if is_notification else self.asked).append(params.get("update", params))
        if self.choice is None and not is_notification:
            await asyncio.Future()
        return {"outcome": {"outcome": "selected", "optionId": self.choice}}

    async def send(self, method, **params):
        return await self.connection.send_request(method, {"sessionId": self.id, **params})

    async def prompt(self, text="Go"):
        answer = await self.send("session/prompt", prompt=[{"type": "text", "text": text}])
        return answer["stopReason"]

    def of(self, kind):
        return [each for each in self.updates if each["sessionUpdate"] == kind]


@pytest.fixture
def editing(tmp_path, scratch_home):
    @asynccontextmanager
    async def open(*steps, servers=(), more=(), model=None, **options):
        def make(root, approve, toolsets):
            return Agent(
                model or Scripted(*steps),
                tools=[*coding_tools(), todo_tool, *toolsets, *more],
                root=root,
                permissions=Permissions(approve=approve),
                journal=scratch_home / "j.db",
                **options,
            )

        editor, (ours, theirs) = Editor(tmp_path), memory_transport_pair()
        serving = asyncio.create_task(serve(make, theirs))
        async with Connection(editor.handle, ours) as editor.connection:
            new = {"cwd": str(tmp_path), "mcpServers": list(servers)}
            editor.id = (await editor.connection.send_request("session/new", new))["sessionId"]
            yield editor
        await serving
        assert not editor.faults

    return open


def write(name, content="new"):
    return call("Write", file_path=name, content=content)


async def test_an_edit_is_asked_about_and_shown_as_a_diff(editing, tmp_path):
    (tmp_path / "a").write_text("old")
    todos = call("TodoWrite", todos=[{"content": "Write", "status": "pending"}])
    async with editing(todos, write("a"), "Done.", write("b"), "No.") as editor:
        assert await editor.prompt() == "end_turn"
        editor.choice = "reject_once"
        await editor.prompt()
    diff = [{"type": "diff", "path": str(tmp_path / "a"), "oldText": "old", "newText": "new"}]
    _, written, denied = editor.of("tool_call_update")
    assert editor.asked[0]["toolCall"]["content"] == written["content"] == diff
    assert (written["status"], denied["status"]) == ("completed", "failed")
    assert (tmp_path / "a").read_text() == "new" and not (tmp_path / "b").exists()
    assert [each["content"]["text"] for each in editor.of("agent_message_chunk")] == [
        "Done.",
        "No.",
    ]
    assert len(editor.of("tool_call")) == 3 and len(editor.of("plan")) == 1


async def test_always_covers_only_the_rule_that_was_shown(editing):
    async with editing(write("a"), write("a", "newer"), write("b"), "Done.") as editor:
        editor.choice = "allow_always"
        await editor.prompt()
    assert [each["toolCall"]["title"] for each in editor.asked] == ["Write a", "Write b"]


async def test_a_mode_holds_at_once_and_survives_a_load(editing, tmp_path):
    go_on = asyncio.Event()
    async with editing(write("a"), ["Next.", go_on, write("b")], "Done.") as first:
        await first.send("session/set_mode", modeId="acceptEdits")
        turn = asyncio.create_task(first.prompt("Write two"))
        while not first.of("agent_message_chunk"):
            await asyncio.sleep(0.01)
        await first.send("session/set_mode", modeId="plan")
        go_on.set()
        await turn
        with pytest.raises(RequestError, match="not a permission mode"):
            await first.send("session/set_mode", modeId="yolo")
    assert not first.asked and [each.name for each in tmp_path.iterdir()] == ["a"]
    async with editing("Again.") as second:
        second.id = first.id
        with pytest.raises(RequestError, match="belongs to the project"):
            await second.send("session/load", cwd=str(tmp_path.parent), mcpServers=[])
        loaded = await second.send("session/load", cwd=str(tmp_path), mcpServers=[])
        assert await second.prompt() == "end_turn"
        with pytest.raises(RequestError, match="not found"):
            await second.send("session/load", sessionId="none", cwd=str(tmp_path), mcpServers=[])
    assert loaded["modes"]["currentModeId"] == "plan"
    assert second.updates[0]["content"]["text"] == "Write two"
    assert [each["status"] for each in second.of("tool_call_update")] == ["completed", "failed"]


async def test_a_cancel_ends_a_turn_that_waits_for_permission(editing, tmp_path):
    async with editing(write("a"), "Back.") as editor:
        editor.choice = None
        turn = asyncio.create_task(editor.prompt())
        while not editor.asked:
            await asyncio.sleep(0.01)
        with pytest.raises(RequestError, match="at work"):
            await editor.prompt()
        await editor.connection.send_notification("session/cancel", {"sessionId": editor.id})
        assert (await turn, await editor.prompt()) == ("cancelled", "end_turn")
    assert not (tmp_path / "a").exists()


async def test_a_limit_never_looks_like_the_end_of_a_turn(editing):
    async with editing(call("LS"), budget=Budget(turns=1)) as editor:
        assert await editor.prompt() == "max_turn_requests"
    async with editing(asyncio.Event(), budget=Budget(time=0.05)) as editor:
        with pytest.raises(RequestError, match="time limit"):
            await editor.prompt()


async def test_the_editors_mcp_servers_are_used(editing):
    server = {"name": "u", "command": UNRULY[0], "args": UNRULY[1:], "env": []}
    async with editing(call("mcp__u__echo", text="hi"), "Done.", servers=[server]) as editor:
        await editor.prompt()
    assert editor.of("tool_call_update")[0]["content"][0]["content"]["text"] == "hi"


async def test_our_client_drives_the_command(provider, tmp_path):
    provider.script(Reply(calls=[("Write", {"file_path": "a", "content": "x"})]), "Done.")
    model = [
        "--model",
        "openai-chat:test",
        "--base-url",
        f"{provider.url}/v1",
        "--api-key",
        "dummy",
    ]
    guest = AcpAgent(
        [sys.executable, "-m", "norma", "acp", *model],
        root=tmp_path,
        permissions=Permissions(allow=["Edit(a)"]),
    )
    assert (await guest.run("Write a")).text == "Done."
    assert (tmp_path / "a").read_text() == "x"


def test_the_dumps():
    def dump(*args):
        return CliRunner().invoke(norma, args)

    assert json.loads(dump("acp-dump", "--json", "--", *PUPPET).stdout)["sessionId"] == "s"
    assert "  name: puppet\n" in dump("acp-dump", "--", *PUPPET).stdout
    listing = dump("mcp-dump", "--", *UNRULY).stdout
    assert "  - name: files.read\n" in listing and "prompts: not offered" in listing
    assert "GITHUB_TOKEN" in str(dump("mcp-dump", "--", *UNRULY, "broken").exception)
    for args in (["acp-dump", "agent"], ["mcp-dump", "a", "--", "b"], ["acp-repl", "--"]):
        assert "after --" in dump(*args).stderr


def test_the_repl_numbers_the_choices_and_takes_a_blank_for_no(tmp_path):
    ask = json.dumps([["ask", {"kind": "edit", "locations": [{"path": "a"}]}]])
    lines = [ask, "1", ask, "", json.dumps([["say", "\x1b[2J"]]), "quit", ask]
    done = subprocess.run(
        [sys.executable, "-m", "norma", "acp-repl", "--", *PUPPET],
        input="\n".join(lines),
        capture_output=True,
        text=True,
        cwd=tmp_path,
        check=True,
    )
    assert done.stdout.splitlines() == ["id-allow_once", "id-reject_once", "\\x1b[2J"]
    assert "  2. Deny" in done.stderr


async def test_the_words_that_lead_to_a_call_come_before_its_request(editing, provider):
    provider.script(Reply("I will.", [("Write", {"file_path": "a", "content": ""})]), "Done.")
    async with editing(model=provider.model()) as editor:
        await editor.prompt()
    kinds = [each["sessionUpdate"] for each in editor.updates]
    assert kinds[:4] == [*["agent_message_chunk"] * 2, "tool_call", "tool_call_update"]


async def test_a_server_that_both_sides_list_starts_once_behind_skills_too(editing, tmp_path):
    entry = {"command": UNRULY[0], "args": UNRULY[1:]}
    skills = Skills(tmp_path, tools=[Servers({"shop": entry})])
    same = {"name": "shop", "env": [], **entry}
    async with editing("Done.", servers=[same], more=[skills]) as editor:
        assert await editor.prompt() == "end_turn"


async def test_a_providers_own_search_is_shown_as_a_call(editing):
    search = [events.SearchCall("s", "fjords"), events.SearchResult("s", ("https://example.org",))]
    async with editing([*search, "Deep."]) as editor:
        await editor.prompt()
    (begun,), (ended,) = editor.of("tool_call"), editor.of("tool_call_update")
    assert (begun["rawInput"], ended["status"]) == ({"query": "fjords"}, "completed")
