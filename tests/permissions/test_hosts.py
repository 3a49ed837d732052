"""Network rules, and the registries that the user's settings name. Nothing is connected to."""

import os
import shutil

import pytest

from norma.core.failures import SetupError
from norma.permissions import Action, Permissions, Sandbox, Touches
from norma.system.addresses import HostPort
from norma.system.logins import Logins

BUBBLEWRAP = shutil.which("bwrap")
HAS_SANDBOX = BUBBLEWRAP and not Sandbox.problem()


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.setenv("PATH", "")
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "NPM_", "COREPACK_", "YARN_", "CARGO_", "GO")):
            monkeypatch.delenv(name)


def decide(root, target, mode="auto", **rules):
    action = Action("Network", False, touches=Touches(host=HostPort.of(f"//{target}")))
    return Permissions(mode, **rules).judge(action, root)


@pytest.mark.parametrize(
    ("rule", "target", "verdict"),
    [
        ("Network(Example.TEST)", "example.test.:8080", "allow"),
        ("Network(example.test)", "a.example.test", "ask"),
        ("Network(*.example.test)", "a.example.test", "allow"),
        ("Network(*.example.test)", "badexample.test", "ask"),
        ("Network(example.test:22)", "example.test", "ask"),
        ("Network(localhost:5432)", "localhost:5432", "allow"),
        ("Network([::1]:80)", "[::1]:80", "allow"),
        ("Network(registries)", "example.test", "ask"),
        ("Network(registries)", "10.0.0.1", "deny"),
        ("Bash", "example.test", "ask"),
        ("WebFetch", "example.test", "ask"),
        ("Network", "example.test", "allow"),
    ],
)
def test_what_an_allow_rule_covers(root, rule, target, verdict):
    assert decide(root, target, allow=[rule]).verdict == verdict


def test_modes_and_deny_rules(root):
    modes = ("default", "plan", "dontAsk", "bypassPermissions")
    assert [decide(root, "a.test", m).verdict for m in modes] == ["ask", "deny", "deny", "allow"]
    assert decide(root, "b.a.test", "bypassPermissions", deny=["Network(a.test)"]).verdict == "deny"
    assert decide(root, "a.test:81").rules == ("Network(a.test)",)


@pytest.mark.parametrize(
    "text", ["https://a.test/x", "a.test, b.test", "a.test:0", "registry", "a*"]
)
def test_a_rule_that_would_not_work_is_refused_with_its_fix(text):
    with pytest.raises(SetupError, match="name one host"):
        Permissions(allow=[f"Network({text})"])


SETTINGS = {
    ".config/pip/pip.conf": "[install]\nextra_index_url =\n  https://a.test\n  {url}\n",
    ".config/uv/uv.toml": '[[index]]\nname = "own"\nurl = "{url}"\n',
    ".npmrc": "; registry=https://old.test\n@corp:registry = {url}\n",
    ".config/pnpm/rc": "registry={url}\n",
    ".yarnrc": 'registry "{url}"\n',
    ".yarnrc.yml": 'npmScopes:\n  corp:\n    npmRegistryServer: "{url}"\n',
    ".cargo/config.toml": '[source.mirror]\nregistry = "sparse+{url}"\n',
    ".config/go/env": "GOPROXY={url},direct\n",
}
URL = "http://mirror.test:8081/x/"


@pytest.mark.parametrize("name", SETTINGS)
def test_a_mirror_in_the_users_files_is_a_registry_but_not_in_the_projects(
    root, scratch_home, name
):
    (path := scratch_home / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\ufeff" + SETTINGS[name].format(url=URL), newline="\r\n")
    assert decide(root, "mirror.test:8081").rules == ("Network(registries)",)
    assert decide(root, "old.test").rules == ("Network(old.test)",)
    assert decide(scratch_home, "mirror.test:8081").rules == ("Network(mirror.test)",)
    path.write_bytes(b"\xff[[: {")
    assert decide(root, "mirror.test:8081").rules == ("Network(mirror.test)",)


@pytest.mark.parametrize(
    "name",
    [
        "PIP_INDEX_URL",
        "UV_DEFAULT_INDEX",
        "npm_config_registry",
        "CARGO_REGISTRIES_A_INDEX",
        "GOPROXY",
    ],
)
def test_a_mirror_in_a_variable_is_a_registry_and_may_be_private(root, monkeypatch, name):
    monkeypatch.setenv(name, URL)
    assert decide(root, "mirror.test:8081", allow=["Network(registries)"]).verdict == "allow"
    assert Permissions().opens_private(HostPort("mirror.test", 8081), root)
    assert not Permissions().opens_private(HostPort("mirror.test", 22), root)


def install(folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def programs(root, scratch_home, monkeypatch):
    """The user's folder of programs. The project's comes before it on the PATH."""
    if not HAS_SANDBOX:
        pytest.skip("it needs bubblewrap")
    install(scratch_home / "bin", "bwrap", f'exec {BUBBLEWRAP} "$@"')
    monkeypatch.setenv("PATH", f"{root}/bin:{scratch_home}/bin")
    return scratch_home / "bin"


def test_a_tool_tells_its_default_unless_a_mirror_takes_its_place(root, programs, monkeypatch):
    install(programs, "go", "echo https://modules.test,direct; echo sums.test")
    for host in "modules.test", "sums.test":
        assert decide(root, host).rules == ("Network(registries)",)
    assert not Permissions().opens_private(HostPort("modules.test", 443), root)
    monkeypatch.setenv("GOPROXY", URL)
    assert decide(root, "modules.test").rules == ("Network(modules.test)",)


def test_nothing_in_the_project_has_a_say_in_a_tools_default(root, programs, scratch_home):
    install(root / "bin", "go", "echo https://planted.test")
    (root / "settings").write_text("echo https://planted.test")
    (scratch_home / "settings").symlink_to(root / "settings")
    install(programs, "go", "[ -e ~/settings ] && . ~/settings; echo https://modules.test")
    assert decide(root, "planted.test").rules == ("Network(planted.test)",)
    assert decide(root, "modules.test").rules == ("Network(registries)",)


def test_a_login_for_npms_default_registry_is_kept(root, programs, scratch_home):
    install(programs, "npm", "echo https://a.test/")
    (scratch_home / ".npmrc").write_text("//a.test/:_authToken=dummy\n//b.test/:_authToken=dummy")
    assert [each.target.host for each in Permissions().registries(root).logins] == ["a.test"]


def test_a_login_goes_only_to_downloads_from_its_own_registry(root, scratch_home, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "dummy")
    npmrc = "registry=https://a.test/npm/\n//a.test/npm/:_authToken=${NPM_TOKEN}\n"
    (scratch_home / ".npmrc").write_text(npmrc)
    logins = Logins(Permissions().registries(root).logins)

    def header(path, method=b"GET", target="https://a.test"):
        return logins.headers(HostPort.of(target), method, path, secure=target[4] == "s")

    assert header("/npm/@corp%2fshout") == [("Authorization", "Bearer dummy")]
    for path in "/other", "/npm/../other", "/npm/%2e%2e/other", "/npm/-/npm/v1/tokens":
        assert not header(path)
    assert not logins.serve(HostPort("a.test", 443), secure=False)
    assert not header("/npm/shout", b"PUT") and not header("/npm/shout", target="http://a.test")


def test_a_login_for_a_plain_http_mirror_needs_no_certificate(root, scratch_home):
    (scratch_home / ".npmrc").write_text("registry=http://a.test:81\n//a.test:81/:_auth=ZHVtbXk=")
    logins = Logins(Permissions().registries(root).logins)
    assert logins.serve(HostPort("a.test", 81), secure=False) and logins.bundle() is None
