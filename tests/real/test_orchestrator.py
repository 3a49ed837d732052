"""The orchestrator with real bd, opencode and npm, a real terminal, and real kills."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyte
import pytest
from orchestrator.conftest import yard  # noqa: F401
from orchestrator.contract import Contract
from orchestrator.crashing import MOMENTS, crash_and_rerun
from orchestrator.dolt import dolt
from orchestrator.test_planner import proposal
from orchestrator.test_swarm import configure
from orchestrator.yard import ROLES, calls, texts, write
from protocols.isolation import isolated
from real.conftest import installed

from norma.orchestrator.backlog import BeadsBacklog
from norma.orchestrator.backlog.builtin import BuiltinBacklog

# ruff: noqa: F811
pytestmark = [pytest.mark.real, pytest.mark.timeout(240)]


@pytest.fixture(scope="module")
def beads_environment():
    with (
        tempfile.TemporaryDirectory(prefix="dolt") as folder,
        dolt(installed("REAL_MYSQLD"), Path(folder), ["web", "norma"]) as port,
    ):
        yield {
            "PATH": f"{Path(installed('REAL_BD')).parent}:{os.environ['PATH']}",
            "BEADS_DOLT_AUTO_START": "0",
            "BEADS_DOLT_SERVER_PORT": str(port),
        }


@pytest.fixture
def with_bd(beads_environment, monkeypatch):
    for name, value in beads_environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def beads_repository(beads_environment, tmp_path_factory):
    root = tmp_path_factory.mktemp("beads")
    env = beads_environment | {"HOME": str(tmp_path_factory.mktemp("home"))}
    for command in ("git init -q", "bd init -q -p web --skip-hooks --skip-agents"):
        subprocess.run(command.split(), cwd=root, env=env, check=True, stdin=subprocess.DEVNULL)
    return root


class TestBeads(Contract):
    @pytest.fixture
    def backlog(self, beads_repository, with_bd):
        return BeadsBacklog(beads_repository)

    def test_its_export_is_our_import_and_ours_is_its(self, backlog, tmp_path):
        backlog.depend(backlog.add(title="A", labels=["x"]), backlog.add(title="B"))
        ours = BuiltinBacklog(tmp_path / "backlog.db")
        ours.load(backlog.export(), "export")
        assert ours.all() == backlog.all()
        assert {task.id for task in ours.ready()} == {task.id for task in backlog.ready()}
        parent = ours.add(title="Ours", issue_type="epic")
        child = ours.add(title="Child", parent=parent, labels=["y"])
        (tmp_path / "ours.jsonl").write_bytes(ours.export())
        ours.release()
        backlog.run("import", str(tmp_path / "ours.jsonl"))
        assert (backlog.get(child).parent, backlog.get(child).labels) == (parent, ("y",))


def test_init_starts_beads_and_a_killed_task_is_finished_there(yard, with_bd, tmp_path):
    yard.put({"early": "mine"})
    yard.git("add", "early")
    before = yard.git("rev-parse", "HEAD"), yard.git("diff", "--cached")
    assert "The backlog is in Beads" in yard.ok("init")
    assert (yard.git("rev-parse", "HEAD"), yard.git("diff", "--cached")) == before
    crash_and_rerun(yard, "after the base moves", tmp_path)
    [run] = yard.runs()
    shown = subprocess.check_output(["bd", "show", run["task_id"], "--json"], cwd=yard.root)
    assert [json.loads(shown)[0][key] for key in ("status", "external_ref")] == [
        "closed",
        run["run_id"],
    ]


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_kill_at_any_moment_loses_nothing_and_lands_once(yard, moment, tmp_path):
    crash_and_rerun(yard, moment, tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_saves_the_work(yard, number, tmp_path):
    crash_and_rerun(yard, "do", tmp_path, number)


def python_project(yard, request):
    test = "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
    yard.commit({"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": test})
    return (
        "calc.py",
        "def add(a, b):\n    return sum([a, b])\n",
        f"{sys.executable} -m pytest -q",
        {},
    )


def node_project(yard, request):
    """Its one dependency comes over the network, from a loopback server, in `npm ci`."""
    served = request.getfixturevalue("tmp_path")
    (served / "package").mkdir()
    (served / "package/package.json").write_text('{"name": "five", "version": "1.0.0"}')
    (served / "package/index.js").write_text("module.exports = 5")
    with tarfile.open(served / "five.tgz", "w:gz") as archive:
        archive.add(served / "package", "package")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    request.addfinalizer(server.server_close)
    request.addfinalizer(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}"
    npmrc = f"registry={url}\naudit=false\nfund=false\nupdate-notifier=false\n"
    (Path.home() / ".npmrc").write_text(npmrc)
    package = {"scripts": {"test": "node test.js"}, "dependencies": {"five": f"{url}/five.tgz"}}
    yard.commit(
        {
            "package.json": json.dumps(package),
            "calc.js": "exports.add = (a, b) => a - b\n",
            "test.js": "require('assert').equal(require('./calc').add(2, 3), require('five'))\n",
        }
    )
    subprocess.run(["npm", "install", "--package-lock-only"], cwd=yard.root, check=True)
    shutil.rmtree(Path.home() / ".npm")
    yard.git("add", "package-lock.json")
    yard.git("commit", "-qm", "Lock")
    return "calc.js", "exports.add = (a, b) => a + b\n", "npm test", {"setup": ["npm ci"]}


@pytest.fixture
def opencode(yard, monkeypatch):
    """The provider, offline and with the loopback model."""
    [program] = Path(installed("REAL_NODE_MODULES")).glob("opencode-linux-x64/bin/opencode")
    options = {"baseURL": "{env:OPENAI_BASE_URL}", "apiKey": "{env:OPENAI_API_KEY}"}
    mock = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"a": {}}}
    config = {"share": "disabled", "enabled_providers": ["mock"], "provider": {"mock": mock}}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(config | {"model": "mock/a"}))
    for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE"):
        monkeypatch.setenv(f"OPENCODE_DISABLE_{name}", "1")
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    env = {"npm_config_offline": "true", "OPENAI_BASE_URL": f"{yard.provider.url}/v1"}
    block = {"model": "mock/a", "env": env, "price": {"input": 3, "output": 15}}
    return {"opencode": {"type": "opencode_acp", "opencode_acp": block}}


def rewrite(provider, name, content):
    """The calls with which that agent replaces a file."""
    if provider == "norma":
        return lambda given: [calls(("Read", {"file_path": name})), write(name, content)]

    def steps(given):
        path = f"{given['paths']['workspace_dir']}/{name}"
        return [
            calls(("read", {"filePath": path})),
            calls(("write", {"filePath": path, "content": content})),
        ]

    return steps


@pytest.mark.parametrize("provider_name", ["norma", "opencode"])
@pytest.mark.parametrize("project", [python_project, node_project])
@isolated
def test_a_failing_test_ends_as_one_commit(
    yard, opencode, project, provider_name, request, monkeypatch
):
    monkeypatch.setenv("PATH", f"{Path(installed('REAL_NODE')).parent}:{os.environ['PATH']}")
    name, mended, verify, workspace = project(yard, request)
    id, intact = yard.add(name, "-t", "bug", verify=verify), yard.make_a_mess()
    if provider_name == "norma":
        yard.configure(workspace=workspace)
        yard.team.on = {}
        assert "Exit code 1" in yard.norma("run", id).out and yard.landed() == []

    roles = ROLES if project is python_project else ["do"]  # Each start of opencode is slow.
    yard.configure({}, dict.fromkeys(roles, provider_name), opencode, workspace=workspace)
    yard.team.on = {"do": rewrite(provider_name, name, mended)}
    yard.ok("run", id)
    assert yard.landed() == [f"fix: Add {name}"] and yard.task(id)["status"] == "closed"
    assert yard.git("show", "--name-only", "--format=") == name
    assert (yard.root / name).read_text() == mended and intact() and yard.is_tidy()


@isolated
def test_opencode_lands_nothing_if_it_edits_while_it_checks(yard, opencode):
    yard.configure({}, {"check": "opencode"}, opencode)
    yard.team.on["check"] = rewrite("opencode", "README", "changed")
    assert "check may change nothing, yet changed README" in yard.norma("run", yard.add()).out
    assert yard.landed() == []


@isolated
def test_opencode_closes_its_swarm_task_through_the_task_server_under_a_cap(yard, opencode):
    epic = configure(yard, "opencode", opencode)
    id = yard.add("a", "--parent", epic, "-a", "dev")

    def answer(body):
        names = [each["function"]["name"] for each in body.get("tools", ())]
        if not names or any('"ok"' in text for text in texts(body)):
            return "Done."
        [done] = [name for name in names if name.endswith("mark_done")]
        return calls(("bash", {"command": "touch a", "description": "Add"}), (done, {"id": id}))

    yard.provider.answer = answer
    yard.ok("swarm", epic, "--cost", "5")
    assert yard.landed() == ["feat: Add a"]
    assert yard.runs()[0]["cost_micros"] >= yard.provider.bill > 0


class Terminal:
    def __init__(self, yard, *arguments):
        import termios

        self.keys, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (30, 100))
        env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.child = yard.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        self._theirs, self._screen = theirs, pyte.Screen(100, 30)
        self._stream = pyte.ByteStream(self._screen)

    def shows(self, *words):
        """Wait for a line that has them all."""
        deadline = time.monotonic() + 30
        while not any(all(word in line for word in words) for line in self._screen.display):
            assert time.monotonic() < deadline, "\n".join(self._screen.display)
            if select.select([self.keys], [], [], 0.1)[0]:
                self._stream.feed(os.read(self.keys, 65536))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()
        os.close(self.keys)
        os.close(self._theirs)


def test_the_full_screen_planner(yard):
    yard.provider.script("Which files?", proposal(), "There.")
    with Terminal(yard, "plan", "tui") as terminal:
        terminal.shows("What should be built?")
        for typed, shown in [("Files", "Which"), ("a, b", "Write this"), ("yes", "Wrote the epic")]:
            time.sleep(0.5)  # Enter does nothing until the turn has ended.
            os.write(terminal.keys, f"{typed}\r".encode())
            terminal.shows(shown)
        os.write(terminal.keys, b"\x1b")
        terminal.shows("Wrote the epic", "Cost $")
        assert terminal.child.wait(10) == 0
    assert len(yard.tasks()) == 4


def test_a_terminal_gets_a_live_table_and_a_waiting_loop_takes_new_tasks(yard):
    yard.team.delay = 0.5
    with Terminal(yard, "loop") as terminal:
        terminal.shows("Waiting for a task")
        time.sleep(0.5)
        id = yard.add()
        terminal.shows(id, "doing", "$0.0", "Add a.txt")
        terminal.shows(id, "passed")
        terminal.child.send_signal(signal.SIGINT)
        terminal.shows("1 passed; cost $")
