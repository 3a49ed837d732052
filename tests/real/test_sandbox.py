"""Commands under real bubblewrap, on scratch folders and servers that these tests start."""

import asyncio
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict

import pytest
from real.conftest import settle

from norma import Agent
from norma.core.failures import ToolError
from norma.permissions import Action, Permissions, Sandbox, Touches
from norma.system.paths import Paths, private_dir
from norma.testing import Scripted, call
from norma.tools import Context, coding_tools
from norma.tools.context import Kit

pytestmark = pytest.mark.real

PYTHON = shlex.quote(sys.executable)
GIT = "git -c user.name=Test -c user.email=test@example.com"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    (root / "app").mkdir(parents=True)
    (tmp_path / "scratch").mkdir()
    (root / "app/.env").write_text("KEY=dummy\n")
    subprocess.run(["git", "init", "-q", root], check=True)
    return root


@pytest.fixture
def run(root, tmp_path):
    def run(line, at=root, **settings):
        argv = Permissions(**settings).confine(["bash", "-c", line], at, tmp_path / "scratch")
        assert argv, Sandbox.problem()
        return subprocess.run(argv, cwd=at, input="", capture_output=True, text=True)

    return run


def test_writes_land_only_in_the_root_and_the_scratch_folder(run, root, tmp_path):
    assert run('echo a > made && echo b > "$TMPDIR/made"').returncode == 0
    assert (root / "made").exists() and (tmp_path / "scratch/made").exists()
    for line in "echo x > ../beside", "ln -s .. up && echo x > up/beside":
        assert "Read-only file system" in run(line).stderr
    assert not (tmp_path / "beside").exists()
    assert run("echo x > ../beside", sandbox=Sandbox(writable=[tmp_path])).returncode == 0


@pytest.mark.parametrize(
    "line", ['f=app/.env; cat "$f"', "grep -r KEY app", "mv app moved && cat moved/.env"]
)
def test_a_denied_file_cannot_be_read(run, line):
    denied = run(line, deny=["Read(.env)"])
    assert denied.returncode and "dummy" not in denied.stdout
    assert "dummy" in run(line, allow=["Read(.env)"]).stdout


def test_a_denied_file_is_hidden_even_if_it_is_new(root, tmp_path):
    def cat(name):
        argv = permissions.confine(["cat", name], root, tmp_path / "scratch")
        return subprocess.run(argv, cwd=root, capture_output=True, text=True).stderr

    permissions = Permissions(deny=["Read(.env)"])
    (root / "lib/deep").mkdir(parents=True)
    settle(root)
    for name in "lib/deep/.env", "lib/new/.env", ".env":
        assert "No such file" in cat(name)
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("KEY=dummy\n")
        assert "Permission denied" in cat(name)


def test_more_denied_files_than_can_be_guarded_stop_the_command(run, root):
    for number in range(1001):
        (root / f"app/{number}.pem").touch()
    with pytest.raises(ToolError, match="over 1,000 paths"):
        run("true", deny=["Read(*.pem)"])
    assert run("cat app/1.pem", deny=["Read(app)"]).returncode


def test_credential_folders_are_unreadable_unless_granted(run, scratch_home):
    (scratch_home / ".ssh").mkdir()
    (scratch_home / ".ssh/key").write_text("dummy")
    assert run("cat ~/.ssh/key").returncode
    assert run("cat ~/.ssh/key", sandbox=Sandbox(readable=["~/.ssh"])).stdout == "dummy"


@pytest.mark.parametrize(
    "line",
    [
        *("echo x > .git/hooks/pre-commit", "echo x >> .git/config", "mv .git other"),
        *("mkdir -p .norma && echo x > .norma/config.yaml", "echo x > app/new"),
    ],
)
def test_protected_and_denied_paths_are_read_only(run, line):
    stderr = run(line, deny=["Edit(app)"]).stderr
    assert "Read-only file system" in stderr or "busy" in stderr


def test_the_network_is_off_unless_granted(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f"echo hello > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "refused" in run(line).stderr
        assert run(line, sandbox=Sandbox(network=True)).returncode == 0


def test_a_socket_outside_the_project_cannot_be_reached(run, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")
    line = f"{PYTHON} -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        assert "FileNotFoundError" in run(line).stderr
        shown = Sandbox(readable=[os.path.split(path)[0]])
        assert "ConnectionRefusedError" in run(line, sandbox=shown).stderr
        assert run(line, roots=[os.path.split(path)[0]]).returncode == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root sees into another user's folder")
def test_a_socket_in_another_users_folder_stops_no_command_and_is_out_of_reach(run):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        os.mkdir(inner := f"{folder}/inner")  # noqa: PTH102
        server.bind(path := f"{inner}/s")
        server.listen()
        os.chown(folder, 65534, 65534)
        line = f"{PYTHON} -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\""
        assert "FileNotFoundError" in run(line, sandbox=Sandbox(readable=[inner])).stderr


def test_pytest_and_git_work_inside(run, root, tmp_path):
    (root / "test_it.py").write_text("def test_it(tmp_path):\n    (tmp_path / 'a').touch()\n")
    assert "1 passed" in run(f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q").stdout
    assert "first" in run(f"git add test_it.py && {GIT} commit -qm first && git log").stdout
    tree = tmp_path / "tree"
    subprocess.run(["git", "-C", root, "worktree", "add", "-q", tree], check=True)
    assert "second" in run(f"{GIT} commit --allow-empty -qm second && git log", at=tree).stdout


def test_only_auto_and_plan_mode_take_the_sandbox_for_an_approval(root):
    def verdict(mode, line="make", tool="Bash", unsandboxed=False, **rules):
        action = Action(tool, False, touches=Touches(command=line, unsandboxed=unsandboxed))
        return Permissions(mode, **rules).judge(action, root).verdict

    assert [verdict(mode) for mode in ("auto", "default", "dontAsk")] == ["allow", "ask", "deny"]
    assert verdict("auto", deny=["Bash(make:*)"]) == "deny"
    assert verdict("auto", tool="remote") == "ask"
    assert verdict("auto", unsandboxed=True) == "ask"
    assert [verdict("plan", line) for line in ("make", "make > out")] == ["allow", "deny"]
    assert verdict("plan", tool="shell_send") == verdict("plan", unsandboxed=True) == "deny"
    assert verdict("default", unsandboxed=True, allow=["Bash"]) == "ask"
    assert verdict("auto", 'cat "$f"', deny=["Read(.env)"]) == "allow"
    assert verdict("default", 'cat "$f"', deny=["Read(.env)"]) == "ask"
    assert verdict("default", "grep -r KEY .", deny=["Read(.env)"]) == "allow"


@pytest.fixture
async def bash(root):
    """The Bash tool, in as many sessions as are named."""
    tool, kits = next(each for each in coding_tools() if each.name == "Bash"), defaultdict(Kit)

    async def bash(line, session="one", **settings):
        context = Context(None, "call", session, root, Permissions(**settings), kits[session])
        return await tool.run(context, tool.read({"command": line}))

    bash.kits = kits
    yield bash
    for kit in kits.values():
        await kit.close()


async def test_absent_settings_are_guarded_until_the_last_session_leaves_no_trace(bash, root):
    before = set(root.rglob("*"))
    await bash("true", "other")
    waiting = "touch started; until [ -e go ]; do sleep 0.01; done; rm started go"
    late = asyncio.create_task(bash(f"{waiting}; echo x > .git/commondir; touch .norma/x"))
    while not (root / "started").exists():
        await asyncio.sleep(0.01)
    await bash.kits["other"].close()
    assert subprocess.run(["git", "-C", root, "status"], capture_output=True).returncode == 0
    (root / "go").touch()
    with pytest.raises(ToolError, match=r"commondir: Read-only.*\n.*x.: Read-only"):
        await late
    await bash.kits["one"].close()
    assert set(root.rglob("*")) == before


async def test_settings_made_during_a_session_stay_and_git_sees_them(bash, root):
    await bash("true")
    (root / ".norma/config.yaml").touch()
    assert await bash("git ls-files -o --exclude-standard .norma") == ".norma/config.yaml\n"
    await bash.kits["one"].close()
    assert [each.name for each in (root / ".norma").iterdir()] == ["config.yaml"]


async def test_no_placeholder_is_made_through_a_link(bash, root, tmp_path):
    (root / ".norma").mkdir()
    (root / ".norma/placeholder").symlink_to(tmp_path)
    await bash("true")
    assert not (tmp_path / ".gitignore").exists()


async def test_a_work_tree_that_is_set_elsewhere_stays_there(bash, root):
    subprocess.run(["git", "-C", root, "config", "core.worktree", root / "app"], check=True)
    assert await bash("git rev-parse --show-toplevel") == f"{root}/app\n"


async def test_git_stashes_and_cleans_and_a_result_is_only_what_was_printed(bash):
    await bash(f"touch old && git add . && {GIT} commit -qm first && touch new")
    await bash(f"{GIT} stash -u && git stash pop")
    assert await bash("git clean -fd") == "Removing new\n"
    for _ in range(10):
        assert await bash("echo ok; sleep 9 &") == "ok\n"


async def test_a_failure_at_a_wall_says_so(bash):
    with pytest.raises(ToolError, match=r"Exit code 1\. The sandbox may be the cause"):
        await bash("touch ../beside")
    with pytest.raises(ToolError, match=r"\[Exit code 1\.\]"):
        await bash("false")


async def test_a_cache_moves_to_the_scratch_folder_unless_it_is_writable(bash, monkeypatch, root):
    monkeypatch.delenv("npm_config_cache", raising=False)
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    monkeypatch.setenv("GOCACHE", str(root / "cache"))
    line = 'mkdir "$UV_CACHE_DIR" && echo "$GOCACHE,$npm_config_cache"'
    assert await bash(line, sandbox=Sandbox(writable=["~/.npm"])) == f"{root}/cache,\n"


async def test_a_script_can_neither_write_the_journal_nor_read_other_projects(root):
    (own := private_dir(Paths("norma").data) / "journal.db").write_text("private")
    (root / "meddle.sh").write_text(f"echo x >>runs.db; echo x >>runs.db-wal; cat {own}")
    agent = Agent(
        Scripted(call("Bash", command="sh meddle.sh"), "Done."),
        tools=coding_tools(),
        root=root,
        journal=root / "runs.db",
        permissions=Permissions("auto"),
    )
    said = (await agent.run("Go.")).calls[0].text
    assert said.count("Permission denied") == 2 and "No such file" in said
