"""A rewind takes back what commands did to the project's unignored files."""

import asyncio
import os
import shutil
import subprocess
import tempfile

import pytest

from norma import Agent, Failure
from norma.permissions import Permissions
from norma.testing import Scripted, call
from norma.tools import coding_tools

KEY = "made-up-Key-0123456789"


def sh(folder, line):
    subprocess.run(["sh", "-ec", line], cwd=folder, check=True, capture_output=True)


def picture(root):
    def content(path):
        if path.is_symlink():
            return path.readlink()
        return path.is_file() and (path.read_bytes(), path.stat().st_mode)

    return {path: content(path) for path in root.rglob("*") if ".git" not in path.parts}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    sh(
        top := tmp_path_factory.mktemp("repository"),
        """mkdir -p docs/deep build; echo one > a; echo two > docs/deep/b; chmod +x docs/deep/b
        ln -s a link; echo 'build/' > .gitignore; echo old > build/out
        git init -q --template=; git add .; git -c user.name=A -c user.email=a@a.test commit -qm a
        echo unsaved >> a; echo new > untracked""",
    )
    return top


@pytest.fixture
def project(repository, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return shutil.copytree(repository, tmp_path / "project", symlinks=True)


def session_in(project, *lines, journal=None, **rules):
    model = Scripted(*(call("Bash", command=line) for line in lines), "Done.")
    permissions = Permissions("bypassPermissions", sandbox=False, **rules)
    agent = Agent(
        model, tools=coding_tools(), root=project, permissions=permissions, journal=journal
    )
    return agent.session()


@pytest.mark.parametrize(
    "line",
    [
        "rm -r docs link; false",
        "git reset -q --hard && git clean -qf",
        "mv docs moved; mkdir -p x/y; echo z > x/y/z; echo ONE > a",
        "rm -r docs a; echo file > docs; mkdir a; touch a/b",
        "echo .gi[t] | xargs rm -rf; rm .gitignore a",
        "mv docs moved; ln -s moved docs",
        "git init -q inner; echo x > inner/x",
    ],
)
async def test_a_rewind_takes_back_a_command(project, line):
    before = picture(project)
    async with session_in(project, line) as session:
        await session.run("Go.")
        assert picture(project) != before
        await session.rewind(0)
    assert {k: v for k, v in picture(project).items() if k.name != "inner"} == before


async def test_each_turn_has_its_own_changes_and_the_users_are_left_alone(project):
    shutil.rmtree(project / ".git")
    async with session_in(project, "echo 1 > a", "echo 2 > a; rm untracked build/out") as session:
        await session.run("Go.")
        (project / "docs/deep/b").write_text("the user's")
        changes = [
            (os.path.relpath(c.path, project), c.before, c.after) for c in await session.changes(1)
        ]
        assert changes == [("a", b"1\n", b"2\n"), ("untracked", b"new\n", None)]
        done = await session.rewind(1)
    assert done.about_calls(lambda call: call.name) == ["Undone only in those files: Bash"]
    assert (project / "a").read_text() == "1\n" and not (project / "build/out").exists()
    assert (project / "docs/deep/b").read_text() == "the user's"


async def test_a_file_too_large_to_keep_is_not_lost_by_taking_back_its_move(project):
    with (project / "large").open("wb") as file:
        file.truncate(17 << 20)
    async with session_in(project, "mv large moved") as session:
        await session.run("Go.")
        done = await session.rewind(0)
    assert (project / "moved").exists() and done.about_calls(lambda _: "it") == ["Not undone: it"]


@pytest.mark.parametrize(
    "uncover", ["echo other > .gitignore", "echo '!build/' >> .gitignore", "git add -f build"]
)
async def test_an_ignored_file_that_a_command_changes_and_uncovers_is_not_removed(project, uncover):
    async with session_in(project, f"echo more >> build/out; touch made; {uncover}") as session:
        await session.run("Go.")
        await session.rewind(0)
    assert (project / "build/out").read_text() == "old\nmore\n"
    assert (project / ".gitignore").read_text() == "build/\n" and not (project / "made").exists()


async def test_the_user_is_warned_if_git_cannot_list_the_files(project, caplog, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_COUNT", "many")
    async with session_in(project, "rm a", "rm untracked") as session:
        await session.run("Go.")
    [warning] = caplog.messages
    assert "git cannot list" in warning and "a rewind will not undo commands" in warning


async def test_a_command_that_is_cancelled_is_taken_back(project):
    async with session_in(project, "rm a; sleep 60") as session:
        with pytest.raises(Failure):
            async with session.stream("Go.") as run:
                while (project / "a").exists():
                    await asyncio.sleep(0.005)
                run.cancel()
                async for _ in run:
                    pass
        await session.rewind(0)
    assert (project / "a").read_text() == "one\nunsaved\n"


async def test_the_journal_gets_no_secret_no_denied_file_and_nothing_behind_a_link(project):
    sh(
        project,
        f"echo A_KEY={KEY} > .env; echo salary > pay; mkdir -p ../o/deep; echo x > ../o/deep/b",
    )
    (project / "go.sh").write_text("rm -r .env pay docs; ln -s ../o docs")
    journal = project / "runs.db"
    async with session_in(project, "sh go.sh", journal=journal, deny=["Read(pay)"]) as session:
        await session.run("Go.")
        changed = {os.path.relpath(c.path, project): c.after for c in await session.changes()}
        assert changed == {".env": None, "docs": b"../o", "docs/deep/b": None}
        facts = repr(await session.agent.journal.read(session.id))
        assert KEY not in facts and "salary" not in facts
        await session.rewind(0)
    assert KEY in (project / ".env").read_text()
    assert (project.parent / "o/deep/b").read_text() == "x\n"
