import asyncio
import json
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from norma.core.failures import ToolError
from norma.permissions import Permissions
from norma.permissions.sandbox import Sandbox
from norma.tools import coding_tools

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux finds a daemon")

FAMILY = """
    sleep 600 & echo $! >> pids
    (trap '' TERM; exec sleep 600) & echo $! >> pids
    env -i setsid sh -c 'sleep 600 & echo $! >> pids'
    echo $$ >> pids; echo started; touch ready; sleep 600
"""


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


def alive(root):
    def runs(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    return list(filter(runs, (root / "pids").read_text().split()))


async def test_output_and_errors_come_together_and_a_failure_has_its_code(use, root):
    assert await use("Bash", command="pwd; echo two >&2") == f"{root}\ntwo\n"
    assert await use("Bash", command="true") == "[No output.]"
    with pytest.raises(ToolError, match=r"^oh\n\[Exit code 3.\]$"):
        await use("Bash", command="echo oh; exit 3")
    with pytest.raises(ToolError, match="Exit code 137"):
        await use("Bash", command="kill -9 $$")
    assert await use("Bash", command=r"printf 'a\377b'") == "a\ufffdb"


async def test_nothing_waits_for_a_person(use):
    line = "cat; read x; test -t 1 || echo $GIT_PAGER $PAGER; (: </dev/tty) 2>/dev/null || echo no"
    assert await use("Bash", command=line) == "cat cat\nno\n"


async def test_keys_stay_out_of_a_command_unless_given(use, monkeypatch):
    for name in "OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN":
        monkeypatch.setenv(name, "dummy-hidden")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "dummy-plain")
    use.add(*coding_tools(env={"DEPLOY_TOKEN": "dummy-given"}))
    await use("Monitor", command="env | grep dummy-; echo ${#DEPLOY_TOKEN}")
    for text in [
        await use("Bash", command="env | grep dummy-; echo ${#DEPLOY_TOKEN}"),
        await use("TaskOutput", task_id="task_1", block=True),
    ]:
        assert set(re.findall(r"=dummy-(\w+)", text)) == {"plain"} and text.endswith("\n11\n")


@linux
async def test_a_child_that_keeps_the_pipe_neither_hangs_the_call_nor_outlives_the_session(use):
    text = await use("Bash", command="sleep 600 & echo $! > pids; echo ok")
    assert text.startswith("ok\n[It left processes running") and alive(use.root)
    await use.kit.close()
    assert alive(use.root) == []


@linux
async def test_a_cancel_ends_the_whole_family_and_keeps_the_output(use, root):
    call = asyncio.create_task(use("Bash", command=FAMILY))
    await until((root / "ready").exists)
    assert len(alive(root)) == 4
    call.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await call
    assert alive(root) == []
    [note] = caught.value.__notes__
    assert note.startswith("started\n") and note.endswith("[The command was stopped.]")


@linux
async def test_nothing_outlives_a_killed_agent(root):
    code = f"""if True:
        import os, time
        from norma.system.processes import Process
        Process(["bash", "-c", {FAMILY!r}], cwd=".", env=os.environ, sink=len)
        time.sleep(600)"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=root) as agent:
        try:
            await until((root / "ready").exists)
            assert len(alive(root)) == 4
        finally:
            agent.kill()
    await until(lambda: not alive(root))


async def test_a_slow_command_moves_to_the_background_and_its_end_is_told_once(use, root):
    line = "echo early; until [ -e go ]; do sleep 0.01; done; echo late; exit 2"
    assert "background as task_1" in await use("Bash", command=line, timeout_ms=50)
    assert "task_1 (bash) running" in await use("TaskList")
    (root / "go").touch()
    header, output = (await use("TaskOutput", task_id="task_1", block=True)).split("\n", 1)
    assert "failed, exit code 2" in header and output == "early\nlate\n"
    await until(lambda: use.kit.notices)
    [notice] = use.kit.notices
    assert "<status>failed</status>" in notice
    assert Path(re.search("<output-file>(.*)<", notice)[1]).read_text() == output


async def test_with_no_background_a_timeout_stops_the_command_politely(use):
    use.add(*coding_tools(background=False))
    with pytest.raises(ToolError, match="(?s)so far.*bye.*It was stopped"):
        line = "trap 'echo bye; exit' TERM; echo so far; sleep 600 & wait"
        await use("Bash", command=line, timeout_ms=400)
    with pytest.raises(ToolError, match="turned off"):
        await use("Bash", command="true", run_in_background=True)


async def test_a_stopped_task_is_killed_without_a_notice(use):
    await use("Bash", command="sleep 600", run_in_background=True)
    await use("Monitor", command="sleep 600")
    with pytest.raises(ToolError, match="no task 'task_9'"):
        await use("TaskStop", task_id="task_9")
    assert "task_1 (bash) killed" in await use("TaskStop", task_id="task_1")
    assert (await use("TaskStop")).startswith("task_2 (monitor) killed")
    assert await use("TaskStop") == "No task is running." and use.kit.notices == []


async def test_long_output_keeps_both_ends_and_is_saved_whole(use):
    text = await use("Bash", command="seq -f 'é%.0f' 100000")
    assert len(text) < 30_000 and text.startswith("é1\n") and text.endswith("é100000\n")
    assert "\ufffd" not in text
    saved = Path(re.search(r"100,000 lines, are in (.*)\]", text)[1])
    assert saved.read_text().split() == [f"é{n}" for n in range(1, 100_001)]


async def test_endless_output_is_stopped_in_bounded_memory(use):
    tracemalloc.start()
    try:
        with pytest.raises(ToolError, match="Stopped after 50 MB") as caught:
            await use("Bash", command="yes")
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
    assert "bytes left out" in str(caught.value) and len(str(caught.value)) < 30_000


async def test_a_command_that_cannot_start_is_an_error(use, root):
    root.rmdir()
    with pytest.raises(ToolError, match="could not start"):
        await use("Bash", command="true")


@linux
async def test_commands_leave_no_descriptor_open(use):
    await use("Bash", command="true")
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    await asyncio.gather(*(use("Bash", command="echo x") for _ in range(20)))
    await until(lambda: len(os.listdir("/proc/self/fd")) <= before)  # noqa: PTH208


async def test_commands_and_terminals_run_in_the_sandbox(use, root):
    if problem := Sandbox.problem():
        pytest.skip(problem)
    use.permissions = Permissions()
    await use("Bash", command='touch inside "$TMPDIR/scratch"')
    with pytest.raises(ToolError, match="Exit code 1"):
        await use("Bash", command="touch ../outside")
    opened = await use("shell_open", command="test -t 0 && touch ../outside", mode="interactive")
    assert "outside" in json.loads(opened)["output"] and not (root.parent / "outside").exists()
    await use("Bash", command="touch ../outside", unsandboxed=True)
    assert (root / "inside").exists() and (root.parent / "outside").exists()


@pytest.fixture
def shell(use):
    async def shell(verb, **input):
        return json.loads(await use(f"shell_{verb}", session_id="sh_1", **input))

    return shell


@pytest.mark.parametrize("sandbox", [False, True])
async def test_a_conversation_with_an_interpreter(use, shell, sandbox):
    use.permissions = Permissions(sandbox=sandbox)
    command = f"PYTHON_BASIC_REPL=1 {sys.executable} -qS"
    opened = await shell("open", command=command, mode="interactive", prompt_regex=">>> $")
    assert opened["done_by"] == "prompt"
    assert "\n42\n" in (await shell("send", text="6 * 7", submit=True))["output"]
    await shell("send", text="print(1 + 1); input()", submit=True, prompt_regex="2\n")
    assert "KeyboardInterrupt" in (await shell("send", keys=["ctrl+c"]))["output"]
    ended = await shell("send", text="raise SystemExit(3)", submit=True, prompt_regex="never")
    assert (ended["done_by"], ended["exit_code"]) == ("exited", 3)
    with pytest.raises(ToolError, match="has exited"):
        await shell("send", text="x")


async def test_a_terminal_is_read_as_a_stream_or_as_a_screen(shell):
    line = r"stty size; printf '\033[31mred\033[0m\nold\rnew\n'"
    await shell("open", command=line, mode="interactive", rows=10, cols=40)
    assert (await shell("read", view="screen"))["screen"] == "10 40\nred\nnew"
    first = await shell("read", since_cursor=0, max_lines=1)
    assert (first["output"], first["more"]) == ("10 40\n", True)
    assert (await shell("read"))["output"].startswith("red\n")


async def test_a_terminal_says_when_output_was_lost(shell):
    opened = await shell("open", command="seq 60000", mode="interactive")
    assert opened["output"].endswith("60000\n") and opened["skipped_from"] == 0
    assert (await shell("read", since_cursor=0))["omitted"]


async def test_a_watched_terminal_sends_one_notice_for_each_event(use, shell):
    await shell("open", command="echo up; read x; echo up", mode="monitor", watch=["up"])
    await until(lambda: use.kit.notices)
    await shell("send", submit=True)
    await shell("open", command="echo '</x> ready'; cat", mode="dispatch", prompt_regex="ready")
    await until(lambda: len(use.kit.notices) == 3)
    events = {re.search('"event":"(.*?)"', each)[1] for each in use.kit.notices}
    assert events == {"matched up", "exited", "prompt"}
    assert all(each.count("<") == 2 for each in use.kit.notices)


@linux
async def test_closing_a_terminal_ends_its_family(use, shell, root):
    await shell("open", command=FAMILY, mode="interactive", prompt_regex="started")
    with pytest.raises(ToolError, match="did you mean enter"):
        await shell("send", keys=["entre"])
    assert [each["state"] for each in (await shell("list"))["shells"]] == ["running"]
    await shell("close")
    assert alive(root) == [] and await shell("list") == {"shells": []}


@pytest.mark.parametrize("sandbox", [False, True])
async def test_ctrl_c_in_a_shell_ends_only_its_command(use, shell, sandbox):
    use.permissions = Permissions(sandbox=sandbox)
    line = "PS1='% ' bash --norc --noediting"
    opened = await shell("open", command=line, mode="interactive", prompt_regex="% $")
    assert opened["output"] == "% "
    await shell("send", text="sh -c 'echo $((1+1)); exec cat'", submit=True, prompt_regex="2\n")
    assert (await shell("send", keys=["ctrl+c"]))["done_by"] == "prompt"
    assert (await shell("send", text="exit 4", submit=True, prompt_regex="never"))["exit_code"] == 4


async def test_colour_codes_are_taken_out_and_the_words_stay(use):
    line = r"printf '\033[1;31mFAILED\033[0m \033]8;;http://a.test\007login\033]8;;\007\033[K\n'"
    assert await use("Bash", command=line) == "FAILED login\n"


async def test_long_output_is_short_only_if_it_passed_and_was_not_asked_for(use):
    whole = "".join(f"{n}\n" for n in range(1, 3001))
    short = await use("Bash", command="seq 3000")
    assert short.startswith("1\n2\n") and short.endswith("\n3000\n") and len(short) < 4200
    saved = short.partition("3,000 lines, are in ")[2].partition("]")[0]
    assert (await use("Read", file_path=saved, offset=1500, limit=1)).startswith("  1500\t1500\n")
    assert await use("Bash", command="seq 3000 | cat") == whole
    with pytest.raises(ToolError, match="\n1500\n"):
        await use("Bash", command="seq 3000; false")


@pytest.mark.parametrize(
    ("command", "is_whole"),
    [
        ("seq 3000 && git status --short", False),
        ("seq 3000; ls", False),
        ("seq 3000; git tag -l 'show the log'", False),
        ("git status --short; seq 3000", True),
        ("cd . && ls && seq 3000", True),
        ("seq 3000; git -C . --no-pager diff", True),
    ],
)
async def test_a_glance_after_other_work_does_not_keep_its_output_whole(use, command, is_whole):
    await use("Bash", command="git init -q")
    assert ("\n1500\n" in await use("Bash", command=command)) == is_whole
