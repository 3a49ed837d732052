"""Sandboxed commands, real package managers, and servers on loopback that these tests start."""

import asyncio
import os
import select
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from chat.terminal import Terminal, flags_for
from orchestrator.yard import calls
from package_index import SOURCE_VARIABLES, PackageIndex

from norma import Agent, NeedsApproval
from norma.permissions import Permissions, Sandbox
from norma.permissions.default_registries import ask_tool
from norma.system.addresses import AddressGuard, HostPort
from norma.testing import Scripted, call
from norma.tools import coding_tools

pytestmark = pytest.mark.real

PASSWORD = "made-up-Password-0123"
PIP = f"{sys.executable} -m pip install -q --target lib shout"
GET = """
import sys, urllib.request
try: print(urllib.request.urlopen(sys.argv[1]).status)
except OSError as error: print(error)
"""
SEND = """
import contextlib, socket, sys
socket.socket(type=socket.SOCK_DGRAM).sendto(b"?", ("127.0.0.1", int(sys.argv[1])))
with contextlib.suppress(ConnectionRefusedError):
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"?", "\\0" + sys.argv[2])
print([name for _, name in socket.if_nameindex()])
"""


@pytest.fixture
def root(scratch_home, monkeypatch):
    programs = [str(Path(os.environ[name]).parent) for name in ("REAL_UV", "REAL_NODE")]
    monkeypatch.setenv("PATH", os.pathsep.join([*programs, os.environ["PATH"]]))
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    user = "[user]\nname = Ana\nemail = a@example.com\n[commit]\ngpgsign = true\n"
    (scratch_home / ".gitconfig").write_text(user)
    (root := scratch_home / "project").mkdir()
    (root / "get.py").write_text(GET)
    (root / "package.json").write_text("{}")
    (root / ".gitignore").write_text("node_modules\n.venv\nlib\n")
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    return root


@pytest.fixture
def index(scratch_home, monkeypatch):
    with PackageIndex() as made:
        made.configure(scratch_home, monkeypatch)
        yield made


def get(url):
    return f"{sys.executable} -S get.py '{url}'"


def agent_for(root, *steps, mode="auto", journal=None, **settings):
    calls = [call("Bash", command=each) if isinstance(each, str) else each for each in steps]
    model, permissions = Scripted(*calls, "Done."), Permissions(mode, **settings)
    return Agent(model, tools=coding_tools(), root=root, permissions=permissions, journal=journal)


async def run(root, *steps, **settings):
    return [each.text for each in (await agent_for(root, *steps, **settings).run("Go.")).calls]


async def test_installing_with_three_tools_and_committing_takes_one_question(root, index):
    asked = []
    texts = await run(
        root,
        "npm install shout 2>&1 | tail -3",
        """npm install shout && node -p 'require("shout")("a")'""",
        f"uvx -q --python {sys.executable} shout",
        "git add -A && git commit -qm Add && git log --format=%an",
        approve=lambda question: asked.append(question) or True,
    )
    assert [(each.name, each.rules) for each in asked] == [("Network", ("Network(registries)",))]
    assert "Now Network(registries) is allowed" in texts[0]
    assert texts[1].endswith("A\n") and texts[2:] == ["SHOUTED\n", "Ana\n"]
    assert index.url in (root / "package-lock.json").read_text()


async def test_a_private_mirror_works_and_no_command_has_its_login(root, scratch_home, monkeypatch):
    with PackageIndex(PASSWORD, authority=scratch_home / "ca.pem") as index:
        index.configure(scratch_home, monkeypatch)
        search = f"grep -rls {PASSWORD[:-1]}[3] ~ $TMPDIR /proc/*/environ"
        publish = "import os, urllib.request as u; u.urlopen(u.Request(%r, method='PUT'))"
        texts = await run(
            root,
            f"{PIP} 2>&1 | grep -v root; ls lib/shout.py",
            f"uv venv -q --python {sys.executable} && uv pip install -q shout && .venv/bin/shout",
            "npm install --silent shout && ls node_modules",
            f"{search} || true",
            f'{sys.executable} -S -c "{publish % f"{index.url}/npm/shout"}" 2>&1 | tail -1',
            allow=["Network(registries)"],
        )
    assert texts[:4] == ["lib/shout.py\n", "SHOUTED\n", "shout\n", "[No output.]"]
    assert "401" in texts[4] and index.requests[-1] == ("PUT", "/npm/shout", None)


def test_real_tools_tell_their_defaults(root, monkeypatch):
    """They are asked with no network, and nothing is connected to."""
    for name in list(os.environ):
        if name.upper().startswith(SOURCE_VARIABLES):
            monkeypatch.delenv(name)
    for tool in "pip", "uv", "npm":
        [url] = ask_tool(tool, [str(root)])
        assert HostPort.of(url) and url.endswith(("/", "/simple"))


@pytest.mark.parametrize("tool", ["pip", "cargo"])
async def test_the_host_of_a_registrys_files_is_learned_and_gets_no_login(
    root, scratch_home, monkeypatch, tool
):
    with PackageIndex() as store:
        files = f"files.test:{store.port}"
        with PackageIndex(PASSWORD, files_at=f"http://{files}/python") as index:
            index.configure(scratch_home, monkeypatch)
            if tool == "cargo":
                login = index.url.replace("://", f"://me:{PASSWORD}@")
                monkeypatch.setenv("CARGO_REGISTRIES_A_INDEX", f"sparse+{login}/cargo/")
                for name in "pip/pip.conf", "uv/uv.toml":
                    settings = scratch_home / ".config" / name
                    settings.write_text(settings.read_text().replace("/python/", "/none/"))
            fetch = get(f"http://{files}/python/files/shout-1.0.0-py3-none-any.whl")
            [unasked] = await run(root, fetch, approve=lambda _: False)
            assert "403" in unasked and not index.requests
            [guarded] = await run(root, fetch, allow=["Network(registries)"])
            assert "not a public address" in guarded and not store.requests
            as_if_public = partial(AddressGuard, allowed=lambda address: address == "127.0.0.1")
            with monkeypatch.context() as changed:
                changed.setattr("norma.tools.shell.network.AddressGuard", as_if_public)
                assert await run(root, fetch, allow=["Network(registries)"]) == ["200\n"]
    assert [login for *_, login in store.requests] == [None]


async def test_without_a_callback_the_run_pauses_and_another_agent_resumes_it(root, index):
    line = f"echo once >> log; {get(f'{index.url}/npm/shout')}"
    journal = root.parent / "runs.db"
    async with agent_for(root, line, journal=journal).session("a") as session:
        with pytest.raises(NeedsApproval, match=r"Network\(registries\)"):
            await session.run("Go.")
    async with agent_for(root, get(f"{index.url}/npm/shout"), journal=journal).session(
        "a"
    ) as later:
        with pytest.raises(NeedsApproval):
            await later.resume()
        [question] = await later.pending()
        assert question.input["hosts"] == [f"127.0.0.1:{index.port}"]
        await later.approve(question.id)
        first, second = (await later.resume()).calls
    assert "403" in first.text and "try again" in first.text and second.text == "200\n"
    assert (root / "log").read_text() == "once\n"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Every name under .test leads to loopback, and no other is looked up."""
    looked_up, usual = [], socket.getaddrinfo

    def resolve(host, *rest, **options):
        looked_up.append(host)
        assert host.endswith(".test") or host == "127.0.0.1"
        return usual("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return looked_up


async def test_no_command_reaches_a_host_that_is_not_allowed(root, names):
    heard, asked = [], []

    async def serve(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(f"HTTP/1.1 302 Go\r\nLocation: http://other.test:{port}/\r\n\r\n".encode())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        redirected, again, by_address, by_name, direct, links = await run(
            root,
            get(f"http://good.test:{port}"),
            get(f"http://other.test:{port}"),
            f"no_proxy= NO_PROXY= {get(f'http://127.0.0.1:{port}')}",
            get(f"http://inward.test:{port}"),
            f"echo > /dev/tcp/127.0.0.1/{port} | tail -1",
            "tail -n +2 /proc/net/route",
            allow=[f"Network(good.test:{port})", "Network(inward.test)"],
            approve=lambda question: asked.append(question.rules),
        )
    assert len(heard) == 1 and b"good.test" in heard[0]
    assert asked == [("Network(other.test)",)] and "other.test" not in names
    assert "403" in redirected and "the user did not allow" in again
    assert "not a public address" in by_address and f"Network(inward.test:{port})" in by_name
    assert "Connection refused" in direct and "The sandbox may be the cause" in direct
    assert links == "[No output.]"  # So there is no way to a resolver either.


async def test_a_command_that_ignores_the_proxy_reaches_no_socket_of_this_machine(root):
    """The one for datagrams stands for a resolver, and the abstract one for a daemon."""
    (root / "send.py").write_text(SEND)
    with (
        socket.socket(type=socket.SOCK_DGRAM) as resolver,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon,
    ):
        resolver.bind(("127.0.0.1", 0))
        daemon.bind(f"\0{os.getpid()}.test")
        line = f"{sys.executable} -S send.py {resolver.getsockname()[1]} {os.getpid()}.test"
        assert await run(root, line, allow=["Network"]) == ["['lo']\n"]
        assert select.select([resolver, daemon], [], [], 0)[0] == []
        await run(root, line, sandbox=Sandbox(network=True))
        assert resolver.recv(9) == daemon.recv(9) == b"?"


async def test_a_deny_rule_holds_where_the_whole_network_is_granted(root, index, names):
    urls = [get(f"http://{name}.test:{index.port}/npm/shout") for name in ("good", "a.bad")]
    good, bad = await run(root, *urls, sandbox=Sandbox(network=True), deny=["Network(bad.test)"])
    assert good == "200\n" and "the deny rule Network(bad.test) forbids" in bad


async def test_a_server_is_reached_by_the_next_command_and_by_the_user_on_request(root):
    serve = f"{sys.executable} -S -m http.server 8123 --bind 127.0.0.1"
    wait = "until (: > /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done"
    steps = (
        call("Bash", command=serve, run_in_background=True),
        f"{wait}; {get('http://localhost:8123')}",
    )
    async with agent_for(root, *steps).session() as session:
        assert (await session.run("Go.")).calls[1].text == "200\n"
        url = await session.expose(8123)
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writer.write(b"GET /package.json HTTP/1.0\r\n\r\n")
        assert (await reader.read()).endswith(b"{}")
        writer.close()


async def test_the_file_tools_work_in_the_scratch_folder_but_not_through_a_link(root):
    (root.parent / "private").write_text("dummy")
    _, read, _, shown, linked = await run(
        root,
        f'echo one > "$TMPDIR/a"; ln -s {root.parent}/private "$TMPDIR/link"',
        call("Read", file_path="$TMPDIR/a"),
        call("Write", file_path="${TMPDIR}/b", content="two"),
        'cat "$TMPDIR/b"',
        call("Read", file_path="$TMPDIR/link"),
        approve=lambda _: False,
    )
    assert "one" in read and shown == "two" and linked.startswith("Denied")


async def test_plan_mode_runs_any_command_and_none_changes_anything(root, index):
    (root / "try.sh").write_text("touch new .git/new; echo ok > $TMPDIR/x; cat $TMPDIR/x")
    settings = {"mode": "plan", "sandbox": Sandbox(network=True)}
    wrote, fetched = await run(root, "sh try.sh", get(index.url), **settings)
    assert wrote.count("Read-only file system") == 2 and wrote.endswith("ok\n")
    assert "refused" in fetched and not index.requests


async def test_a_subagent_of_an_agent_that_plans_cannot_write(root):
    child = agent_for(root, "sh -c 'xargs touch <<END\nnew\nEND'")
    parent = Agent(
        Scripted(call("child", prompt="Go."), "Done."),
        tools=[child.as_tool(name="child", description="Helps.")],
        root=root,
        permissions=Permissions("plan"),
    )
    await parent.run("Go.")
    assert "Read-only file system" in child.model.last_request.results[0].text
    assert not (root / "new").exists()


def bash(line):
    return calls(("Bash", {"command": line}))


def test_a_headless_run_names_the_one_flag_that_it_lacks(root, index, provider):
    def norma(*flags):
        provider.script(bash(f"{get(f'{index.url}/npm/shout')} > status"), "Done.")
        command = [sys.executable, "-m", "norma", "-p", "Go.", *flags_for(provider), *flags]
        return subprocess.run(command, cwd=root, input="", capture_output=True, text=True)

    refused = norma()
    assert refused.returncode == 11 and not index.requests
    assert "add --allow 'Network(registries)' or --network" in refused.stderr
    assert norma("--allow", "Network(registries)").returncode == 0
    assert (root / "status").read_text() == "200\n"


def test_the_chat_asks_only_for_the_host(root, index, provider):
    fetch = bash(f"{get(f'{index.url}/npm/shout')} > status")
    provider.script(fetch, fetch, bash("git add -A && git commit -qm Add"), "All done.")
    with Terminal(flags_for(provider), root) as chat:
        chat.idle()
        chat.enter("Go.")
        chat.see("a package registry", "Network(registries)", "Allow?")
        chat.enter("y")
        chat.see("All done.")
        chat.idle()
        chat.enter("/port 8123")
        chat.see("is at http://127.0.0.1:")
    assert subprocess.check_output(["git", "show", "HEAD:status"], cwd=root) == b"200\n"
