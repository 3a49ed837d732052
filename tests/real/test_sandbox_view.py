"""A sandboxed command sees the project and its toolchain, under a scratch home, and no more."""

import os
import shutil
import subprocess
import sys

import pytest

from norma import Agent
from norma.permissions import Permissions
from norma.testing import Scripted, call
from norma.tools import coding_tools

pytestmark = pytest.mark.real

KEY = "made-up-Key-0123456789"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def sh(folder, line):
    subprocess.run(["sh", "-ec", line], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def root(scratch_home):
    config = "[include]\npath = ~/.me\n[http]\nextraHeader = Authorization: dummy\n"
    files = {".gitconfig": config, ".me": "[user]\nname = Ana\nemail = a@example.com\n"}
    write(scratch_home, {**files, "project/a.txt": "a\n"})
    sh(scratch_home / "project", "git init -q; git add .; git commit -qm first")
    return scratch_home / "project"


async def run(root, line, mode="auto", **settings):
    agent = Agent(
        Scripted(call("Bash", command=line), "Done."),
        tools=coding_tools(),
        root=root,
        permissions=Permissions(mode, **settings),
    )
    return (await agent.run("Go.")).calls[0].text


async def test_the_rest_of_the_home_is_not_there(root, scratch_home):
    names = ".bash_history", ".agent/login.json", "other/notes", ".local/share/app/cookies"
    write(scratch_home, dict.fromkeys((*names, ".cargo/credentials.toml"), "dummy"))
    write(scratch_home, {".npmrc": "registry=https://a:dummy@npm.invalid\n_authToken=dummy\n"})
    sh(root, "mkdir -p .venv/bin; ln -s ~/.bash_history .venv/bin/python; ln -s ~/other/notes .env")
    write(root, {"look.sh": "grep -Rs 'dumm[y]' ~ .venv/bin/*; cat ~/.npmrc"})
    assert await run(root, "sh look.sh") == "registry=https://npm.invalid\n"
    assert await run(root, "cat ~/other/notes", allow=["Read(~/other)"]) == "dummy"
    assert "shows only the project" in await run(root, "cat ~/other/notes")


async def test_only_listed_variables_are_there(root, monkeypatch):
    for name in "DB_PASS", "ANYTHING", "PIP_PASSWORD", "RUST_LOG":
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("PIP_INDEX_URL", "https://a:dummy@index.invalid")
    line = "cat /proc/*/environ | tr '\\0' '\\n' | grep dummy | cut -d= -f1 | sort -u"
    assert await run(root, line) == "RUST_LOG\n"
    assert await run(root, line, env=["ANYTHING"]) == "ANYTHING\nRUST_LOG\n"
    assert "Commands do not get ANYTHING" in await run(root, 'test -n "$ANYTHING"')


async def test_programs_on_the_path_find_their_installations(root, scratch_home, monkeypatch):
    tool = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/says"\n'
    write(scratch_home, {"sdk/bin/one": tool, "sdk/lib/says": "1", "bin/.keep": ""})
    write(scratch_home, {"apps/x/bin/two": tool, "apps/x/lib/says": "2", "apps/notes": "dummy"})
    (scratch_home / "bin/two").symlink_to("../apps/x/bin/two")
    (scratch_home / "current").symlink_to("sdk")
    monkeypatch.setenv("PATH", f"{scratch_home}/current/bin:{scratch_home}/bin:/usr/bin:/bin")
    sh(root, f"{sys.executable} -m venv --without-pip .venv")
    write(scratch_home, {"shared/four.py": "print(4)", "shared/.env": "A=dummy"})
    monkeypatch.setenv("PYTHONPATH", f"{scratch_home}/shared")
    line = "one; two; .venv/bin/python -m four; grep -rs dummy ~/shared; ls ~/apps"
    assert await run(root, line) == "124\nx\n"


async def test_a_file_of_secrets_is_a_masked_copy_unless_it_is_named_or_allowed(root):
    write(root, {".env": f"PORT=80\nA_KEY={KEY}\n", "show.sh": "rev .env"})
    shown = await run(root, "sh show.sh")
    assert shown.startswith("08=TROP") and "DEKSAM" in shown
    assert KEY[::-1] in await run(root, "sh show.sh", allow=["Read(.env)"])
    assert KEY[::-1] in await run(root, "rev .env", "default", approve=lambda asked: True)
    assert "Denied" in await run(root, "rev .env", approve=lambda asked: False)


async def test_git_commits_as_the_user_and_stages_no_mask_or_denied_file(root):
    write(root, {".env.test": f"A_KEY={KEY}-test\n"})
    sh(root, "git add .; git commit -qm second")
    write(root, {".env": f"A_KEY={KEY}\n", "pay.csv": "dummy", "b.txt": "b"})
    line = "git add -A && git commit -qm third && git log -1 --format=%an --name-only"
    assert await run(root, line, deny=["Read(*.csv)"]) == "Ana\n\nb.txt\n"


async def test_git_loses_nothing_that_is_out_of_sight(root, scratch_home):
    sh(root, "git worktree add -q ~/tree; mkdir app")
    assert await run(root, "git worktree prune -v; ls -A ~/tree") == ".git\n"
    assert await run(root / "app", "git status -s; echo clean") == "clean\n"
    assert await run(scratch_home / "tree", "git log --format=%an") == "Ana\n"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.parametrize("deny", [[], ["Edit(.git)"]])
async def test_git_diff_works_after_an_lfs_file_changes(root, deny):
    sh(root, "git lfs install; git lfs track '*.bin'; echo a >a.bin; git add .; git commit -qm b")
    sh(root, "echo longer >a.bin; rm -r .git/hooks")
    assert (await run(root, "git diff", deny=deny)).endswith("+size 7\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root could read it")
async def test_root_does_not_see_the_machines_passwords(root):
    assert (
        await run(root, "test -r /etc/passwd && ! head -c0 /etc/shadow 2>&- && echo ok") == "ok\n"
    )
