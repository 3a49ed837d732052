"""The real tools under the real permission check, as a model meets them."""

import subprocess

import pytest

from norma import Agent, Allow, Deny, Permissions, Subagent, Subagents, tool
from norma.hooks import Block, Replace
from norma.permissions import Action
from norma.testing import Scripted, call
from norma.tools import coding_tools, terminal_tools, web_tools

ANY = "bypassPermissions"


@pytest.fixture
def run(root):
    """Make calls in one turn. Whatever is asked about is refused, and has the status `asked`."""

    async def run(calls, mode="default", *, tools=(), hooks=None, then=(), **rules):
        rules = {"approve": lambda _: Deny("asked"), "sandbox": False} | rules
        agent = Agent(
            Scripted(calls, *then, "Done."),
            tools=[*coding_tools(), *terminal_tools(), *tools],
            root=root,
            permissions=Permissions(mode, **rules),
            hooks=hooks or {},
        )
        async with agent.session() as session:
            made = (await session.run("Go.")).calls
        statuses = ["asked" if each.text == "Denied: asked" else each.status for each in made]
        return " ".join(statuses), "\n".join(each.text for each in made)

    return run


def bash(line):
    return call("Bash", command=line)


def write(path):
    return call("Write", file_path=str(path), content="new")


async def test_two_edits_in_one_turn_both_land(run, root):
    (root / "f").write_text("a b")
    edits = [call("Edit", file_path="f", old_string=a, new_string=b) for a, b in ("a1", "b2", "13")]
    assert (await run([call("Read", file_path="f"), *edits], "acceptEdits"))[0] == "ok ok ok ok"
    assert (root / "f").read_text() == "3 2"


async def test_a_path_is_judged_by_where_it_leads(run, root, tmp_path):
    (outside := tmp_path / "project2").mkdir()
    (outside / "old").write_text("private")
    for name, target in ("file", "old"), ("folder", "."), ("dangling", "new"):
        (root / name).symlink_to(outside / target)
    calls = [write(path) for path in ("file", "folder/a/b", "dangling", outside / "new")]
    calls += [call("Read", file_path="file"), call("Grep", pattern=".", path="folder")]
    calls += [call("Glob", pattern="../project2/*"), call("LS", path="folder")]
    assert (await run(calls, "acceptEdits"))[0].split() == ["asked"] * 8
    assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("old", "private")]
    assert (await run([write("..notes"), write(root / "whole")], "acceptEdits"))[0] == "ok ok"
    assert (root / "..notes").read_text() == (root / "whole").read_text() == "new"


async def test_git_opens_neither_the_users_pager_nor_their_editor(run, root, scratch_home):
    (scratch_home / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.com\n"
        "[core]\npager = touch opened\neditor = touch opened\n"
    )
    line = "git init -q; git commit -q --allow-empty -em first && git log"
    status, text = await run([bash(line)], allow=["Bash(git:*)"])
    assert status == "ok" and "first" in text and not (root / "opened").exists()


async def test_a_line_runs_only_if_all_of_it_may(run, root):
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / "app").mkdir()
    lines = ["git status && touch a", "touch a; cd app && git push", "cd app && git diff"]
    rules = {"allow": ["Bash(git *)"], "deny": ["Bash(git push)"]}
    status, text = await run([*map(bash, lines), bash("echo 'x && git push'")], **rules)
    assert status == "asked denied ok ok" and text.endswith("x && git push\n")
    assert not (root / "a").exists()


async def test_no_tool_prints_a_denied_file(run, root):
    (root / ".env").write_text("KEY=dummy")
    calls = [
        call("Read", file_path=".env"),
        call("Grep", pattern="KEY", path=".env", output_mode="content"),
        call("Grep", pattern="KEY", output_mode="content"),
        *map(bash, ["grep KEY .env", "cat < .env", 'f=.env; cat "$f"', "grep -r KEY ."]),
    ]
    status, text = await run(calls, ANY, deny=["Read(.env)"])
    assert status == "denied denied ok denied denied asked asked" and "dummy" not in text
    assert (await run(calls, ANY))[1].count("KEY=dummy") == len(calls)


@pytest.mark.parametrize(("mode", "made"), [("plan", set()), (ANY, {"a", "b", "c"})])
async def test_plan_mode_binds_commands_and_a_subagents_too(run, root, mode, made):
    calls = [
        bash("echo x > a"),
        call("shell_open", command="touch b", mode="interactive"),
        call("Agent", agent_type="any", prompt="Touch c."),
    ]
    team = Subagents({"any": Subagent("Any.")})
    _, text = await run(calls, mode, tools=[team], then=[bash("touch c"), "Tried."], allow=["*"])
    assert {each.name for each in root.iterdir()} == made and text.endswith("Tried.")


# This is refused as formatting a disk, and could do nothing if it ran.
RUINOUS = "false && mkfs.none /dev/no-such-disk"


async def test_every_way_to_run_a_command_meets_the_floor_and_the_deny_rules(run):
    calls = [call("shell_open", command="cat")]
    for line in RUINOUS, "git push":
        calls += [call(name, command=line) for name in ("Bash", "Monitor", "shell_open")]
        for typed in {"text": line}, {"paste": line}, {"hex": line.encode().hex()}:
            calls.append(call("shell_send", session_id="sh_1", wait=False, **typed))
    status, _ = await run(calls, ANY, deny=["Bash(git push:*)"])
    assert status.split() == ["ok"] + ["denied"] * 12


async def test_a_rewritten_command_meets_the_floor(run):
    hooks = {"PreToolUse": lambda ctx, call: Replace({"command": RUINOUS})}
    for settings in {"hooks": hooks}, {"approve": lambda _: Allow(input={"command": RUINOUS})}:
        status, text = await run([bash("make")], **settings)
        assert status == "denied" and "never allowed" in text


async def test_rules_and_hooks_know_a_deferred_tool_by_its_own_name(run):
    tools = [tool(lambda: "paid", name="pay", deferred=True)]
    calls = [call("ExecuteExtraTool", tool_name="pay")]
    hooks = {"PreToolUse": lambda ctx, call: Block("no") if call.name == "pay" else None}
    assert await run(calls, tools=tools, allow=["pay"]) == ("ok", "paid")
    assert (await run(calls, ANY, tools=tools, deny=["pay"]))[0] == "denied"
    assert (await run(calls, ANY, tools=tools, hooks=hooks))[0] == "denied"


def test_the_web_tools_ask_although_a_search_changes_nothing(root):
    for each in web_tools():
        touches = each.touches and each.touches({"url": "https://site.test/"})
        action = Action(each.name, each.read_only, each.approval, touches)
        assert Permissions("acceptEdits").judge(action, root).verdict == "ask"


async def test_a_bad_argument_does_not_stop_every_task(run):
    calls = [call("Monitor", command="sleep 600"), call("TaskStop", taskid="task_9")]
    status, text = await run([*calls, call("TaskStop", id="task_9"), call("TaskList")], ANY)
    assert status == "ok error error ok" and "(monitor) running" in text and "use task_id" in text
