"""Jobs that name a workspace of their own."""

import asyncio
import json
import subprocess

import pytest
from host.test_jobs import Hold, finish, retry, write
from host.test_serve import command

from norma import Permissions, SetupError
from norma.host import Goal
from norma.system.paths import Paths
from norma.testing import Scripted, call

pytestmark = pytest.mark.slow


def git(folder, *arguments):
    words = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@b", *arguments]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def repository(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    for step in (("init", "-b", "main"), ("add", "."), ("commit", "-m", "Start")):
        git(folder, *step)
    return folder


def repeat(request):
    return "\n".join(each.text for each in request.messages[-1].results)


def clones():
    return list((Paths("norma").cache / "checkouts").glob("*/*"))


@pytest.fixture
def other(tmp_path):
    (folder := tmp_path / "other").mkdir()
    return folder


@pytest.fixture
def origin(tmp_path):
    return repository(tmp_path / "origin", README="read me\n")


async def test_a_job_works_in_its_folder_and_in_none_of_the_hosts(hosting, root, other, tmp_path):
    (extra := tmp_path / "extra").mkdir()
    model = Scripted([write("a"), write(str(root / "b")), write(str(extra / "c"))], "Done.")
    rules = Permissions("acceptEdits", roots=[extra])
    async with hosting(model, permissions=rules, system=f"You work in {root}.") as host:
        job = await finish(host, "Write.", workspace=other, goal=Goal(["cat a"]))
        while job.status == "waiting":
            for each in await host.pending(job):
                await host.answer(job, each.id, False)
            job = await host.jobs.wait(job.id)
    assert job.status == "done" and (other / "a").exists()
    assert not [*root.iterdir(), *extra.iterdir()]
    assert f"You work in {other}." in model.last_request.system


async def test_a_workers_job_gets_its_own_workspaces_guide(hosting, root, other):
    from norma.cli.assembly import Flags

    (root / "AGENTS.md").write_text("Use tabs.")
    (other / "AGENTS.md").write_text("Use spaces.")
    model = Scripted("Here.", "There.")
    system = Flags(root=str(root)).host_settings()["system"]
    async with hosting(model, system=system) as host:
        await finish(host, "Go.")
        await finish(host, "Go.", workspace=other)
    here, there = (each.system for each in model.requests)
    assert "tabs" in here and "spaces" in there and str(other) in there and "tabs" not in there


async def test_a_workspaces_config_narrows_the_rules_and_never_widens_them(hosting, other, caplog):
    (other / ".norma").mkdir()
    (other / ".norma/config.yaml").write_text(
        "permissions: {mode: bypassPermissions, allow: [Write], deny: ['Read(private)']}"
    )
    (other / "private").write_text("the plan")
    model = Scripted(call("Read", file_path="private"), write("a"))
    async with hosting(model, permissions=Permissions()) as host:
        assert (await finish(host, "Go.", workspace=other)).status == "waiting"
    assert model.last_request.messages[-1].results[0].status == "denied"
    assert "only the deny and ask rules" in caplog.text


async def test_each_workspace_has_its_own_sessions_which_do_not_wait_for_anothers(
    hosting, root, other
):
    async with hosting(hold := Hold("Here."), "There.") as host:
        here = await host.submit("One.", session="s", workspace=root)
        await hold.reached.wait()
        there = await finish(host, "Two.", session="s", workspace=other)
        hold.go.set()
        assert (await host.jobs.wait(here.id)).work.workspace == ""
        assert [[m.text for m in await host.history(each)][1:] for each in ("s", there)] == [
            ["Here."],
            ["There."],
        ]


async def test_what_a_job_queues_or_calls_stays_in_its_workspace(hosting, root, other):
    async def note(at):
        await host.call("Write", file_path=at.state.id, content="")

    steps = call("ActorAsk", session="main", text="Write."), write("a"), "Written.", repeat
    async with hosting(*steps) as host:
        host.lifecycle.watch("after", "end_task", note)
        assert (await finish(host, "Ask.", workspace=other)).text == "Written."
        assert not await host.history("main")
    assert len(list(other.iterdir())) == 3 and not list(root.iterdir())


async def test_a_repositorys_session_is_a_branch_that_its_next_job_starts_from(hosting, origin):
    steps = write("a", "first"), "Written.", call("Read", file_path="a"), repeat
    async with hosting(*steps, commands=True) as host:
        words = ["jobs", "add", "Go.", "--session", "docs", "--wait", "--workspace"]
        assert "norma/docs" in await command(host.root, *words, f" {origin.as_uri()}/")
        assert "first" in await command(host.root, *words, origin.as_uri())
        listed = json.loads(await command(host.root, "jobs", "list", "--json"))
    assert [job["workspace"] for job in listed] == [origin.as_uri()] * 2
    assert git(origin, "show", "norma/docs:a") == "first" and not clones()
    assert git(origin, "ls-tree", "--name-only", "main") == "README\n"


@pytest.mark.slow
async def test_a_job_waits_out_a_remote_that_is_away(hosting, origin, caplog):
    away = origin.with_name("away")

    def go_away(request):
        origin.rename(away)
        return "Done."

    async def come_back(waits):
        while caplog.text.count("waits for its remote") < waits:
            await asyncio.sleep(0.01)
        away.rename(origin)

    async with hosting(write("a"), go_away, "Again.") as host:
        job = await host.submit("Go.", workspace=origin.as_uri(), session="s")
        await come_back(1)
        assert (await host.jobs.wait(job.id)).status == "done"
        origin.rename(away)
        job = await host.submit("Go on.", workspace=origin.as_uri(), session="s")
        await come_back(2)
        job = await host.jobs.wait(job.id)
        about = await host.journal.about(host.session_id(job))
    assert (job.text, job.starts, about.root) == ("Again.", 1, origin.as_uri())
    assert git(origin, "show", "norma/s:a") == "x"


async def test_files_outlast_a_close_and_a_push_that_fails(hosting, origin, monkeypatch):
    monkeypatch.setattr("norma.host.checkout.OUTAGE_SECONDS", 0)
    async with hosting(write("a"), hold := Hold()) as host:
        job = await host.submit("Go.", workspace=origin.as_uri())
        await hold.reached.wait()
    assert git(origin, "show", f"norma/{job.session}:a") == "x"

    def go_away(request):
        origin.rename(origin.with_name("away"))
        return "Done."

    async with hosting(write("b"), go_away) as host:
        job = await host.jobs.wait(job.id)
        assert job.status == "failed" and "its files are kept in" in job.error
        origin.with_name("away").rename(origin)
        assert (await retry(host, job)).status == "done"
    assert git(origin, "ls-tree", "--name-only", f"norma/{job.session}") == "README\na\nb\n"


async def test_git_does_not_enter_a_repository_that_the_agent_made(hosting, origin, tmp_path):
    def nest():
        git(host.root, "init", "empty")
        inner = repository(host.root / "inner", f="1")
        git(host.root, "add", "inner")
        git(inner, "config", "filter.x.clean", f"touch {tmp_path}/ran; cat")
        (inner / ".gitattributes").write_text("* filter=x")
        (inner / "f").write_text("2")
        (host.root / "a").touch()

    linked = git(origin, "rev-parse", "HEAD").strip()
    git(origin, "update-index", "--add", "--cacheinfo", f"160000,{linked},inner")
    git(origin, "commit", "-m", "Link")
    rules = Permissions(allow=["nest"])
    async with hosting(call("nest"), "Done.", tools=[nest], permissions=rules) as host:
        job = await finish(host, "Go.", workspace=origin.as_uri())
    assert git(origin, "ls-tree", "--name-only", f"norma/{job.session}") == "README\na\ninner\n"
    assert not (tmp_path / "ran").exists()


async def test_a_command_in_a_clone_cannot_read_the_journal(hosting, tmp_path):
    if problem := (rules := Permissions("auto")).sandbox_problem():
        pytest.skip(problem)
    origin = repository(tmp_path / "origin", look=f"ls look {Paths('norma').data}")
    async with hosting(call("Bash", command="sh look"), repeat, permissions=rules) as host:
        job = await finish(host, "Go.", workspace=origin.as_uri())
    assert "look" in job.text and "journal.db" not in job.text


async def test_a_workspace_that_cannot_be_used_says_why(hosting, other, tmp_path):
    async with hosting("Unused.") as host:
        for wrong, words in [
            ("https://ann:hunter2@127.0.0.1/a.git", "credential helper"),
            ("", "not a folder"),
            (tmp_path / "none", "folder or a git URL"),
            ("file:///a\nb", "one line"),
            ("a\0", "not a folder"),
            ("x" * 10**6, "not a folder"),
        ]:
            with pytest.raises(SetupError, match=words) as refused:
                await host.submit("Go.", workspace=wrong)
            assert "hunter2" not in str(refused.value) and len(str(refused.value)) < 500
        assert "git clone failed" in (await finish(host, "Go.", workspace=other.as_uri())).error
        await asyncio.to_thread(git, other, "init")
        await host.jobs.unpause()
        assert "is empty" in (await finish(host, "Go.", workspace=other.as_uri())).error
    assert not clones()
