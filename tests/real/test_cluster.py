"""Jobs on real PostgreSQL and Temporal."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest
from host import test_queue as embedded
from host.test_workspaces import clones, git, repository
from provider import Reply
from real.conftest import free_port

from norma import Budget, Permissions, SessionBusy, SetupError, tool
from norma.host.cluster import Cluster, local
from norma.host.cluster.queue import ClusterQueue
from norma.host.cluster.rows import SharedRows
from norma.host.cluster.shared_queue import SharedQueue
from norma.host.jobs import cancelled
from norma.journal.opening import open_journal
from norma.testing import Scripted, call

pytestmark = pytest.mark.real

NORMA = [sys.executable, "-m", "norma"]


@pytest.fixture
def opened(postgres, temporal):
    @asynccontextmanager
    async def open(**options):
        crew = embedded.Crew()
        async with ClusterQueue(open_journal(postgres), temporal, "w", crew, **options) as queue:
            yield queue, crew

    return open


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


@pytest.fixture
def cluster(postgres, temporal, root):
    def make(*steps, **options):
        usual = {"journal": postgres, "temporal": temporal, "root": root}
        return Cluster(Scripted(*steps), **usual | options)

    return make


@pytest.fixture
def workers(postgres, temporal, provider, root, tmp_path, monkeypatch):
    """Starts `norma worker` processes."""
    monkeypatch.setenv("NORMA_JOURNAL", postgres)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    monkeypatch.setenv("NORMA_PERMISSIONS_SANDBOX", "false")
    model = ["-m", "openai-chat:m", "--base-url", f"{provider.url}/v1", "--price", "3,15"]

    def start(count, *flags):
        logs = [tmp_path / f"worker-{len(started) + n}.log" for n in range(count)]
        for log in logs:
            with log.open("w") as output:
                command = [*NORMA, "worker", *model, *flags]
                started.append(subprocess.Popen(command, cwd=root, stderr=output))
        for process, log in zip(started[-count:], logs, strict=True):
            while "Working on" not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
        return started[-count:]

    started = []
    yield start
    for process in started:
        process.kill()
        process.wait()


def norma(root, *arguments):
    done = subprocess.run([*NORMA, *arguments], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def results(body):
    return [each["content"] for each in body["messages"] if each["role"] == "tool"]


@pytest.mark.parametrize(
    "rule",
    [
        embedded.test_a_sessions_jobs_run_in_order_while_others_overlap,
        embedded.test_only_a_person_lifts_their_own_pause,
        embedded.test_restarts_keep_their_place_and_then_the_rest_become_dead_letters,
        embedded.test_a_full_mailbox_refuses_drops_or_waits,
        embedded.test_ids_steering_and_lists_have_their_bounds,
    ],
)
async def test_it_keeps_the_embedded_queues_rules(opened, rule):
    await rule(opened)


async def test_a_sessions_jobs_are_moved_delayed_deleted_and_paused_by_a_failure(opened):
    async with opened() as (queue, crew):
        await queue.pause()
        late = await queue.submit(embedded.work("late", session="s", delay=999))
        jobs = [await queue.submit(embedded.work(n, session="s")) for n in ("a", "b", "fail", "c")]
        await queue.move(jobs[3].id, before=jobs[0].id)
        await queue.delete(jobs[1].id)
        await queue.unpause()
        await queue.wait(jobs[2].id)
        assert "no luck" in (await queue.paused()).why and crew.began == ["c", "a", "fail"]
        await queue.unpause()
        soon = await queue.submit(embedded.work("soon", session="s", delay=0.5))
        assert (await queue.wait(soon.id)).ended >= soon.due
        assert (await queue.cancel(late.id)).starts == 0


async def test_a_job_whose_submitter_died_before_telling_temporal_still_runs(opened):
    def add(db):
        job = (rows := SharedRows(db, "w")).add(embedded.work("x"), 9)
        rows.stir()
        return job

    async with opened() as (queue, _):
        job = await queue.journal.transact(add)
        assert (await queue.wait(job.id)).text == "X"


async def test_a_job_that_waits_for_another_lends_its_slot(postgres, temporal):
    async def worker(ticket):
        if ticket.job.title == "outer":
            await queue.wait((await queue.submit(embedded.work("inner"))).id)

    async with ClusterQueue(open_journal(postgres), temporal, "w", worker, concurrency=1) as queue:
        assert (await queue.wait((await queue.submit(embedded.work("outer"))).id)).status == "done"


async def test_a_worker_that_was_replaced_cannot_even_claim_a_free_session(postgres, temporal):
    async def worker(ticket):
        def replace(db):
            (rows := SharedRows(db, "w")).lock()
            rows.start(ticket.job)

        if ticket.job.starts == 1:
            await journal.transact(replace)
            claims.extend(await asyncio.gather(journal.claim("free"), return_exceptions=True))
            await queue.change(lambda rows: rows.recover(rows.get(ticket.job.id)))

    journal, claims = open_journal(postgres), []
    async with ClusterQueue(journal, temporal, "w", worker) as queue:
        assert (await queue.wait((await queue.submit(embedded.work("x"))).id)).status == "done"
    assert [type(each) for each in claims] == [SessionBusy]


async def test_a_silent_worker_whose_job_was_cancelled_meanwhile_stops(postgres, temporal):
    async def worker(ticket):
        def give_up(db):
            (rows := SharedRows(db, "w")).lock()
            rows.recover(cancelled(ticket.job, 0))

        try:
            await journal.transact(give_up)
            claims.extend(await asyncio.gather(journal.claim("free"), return_exceptions=True))
            await asyncio.Future()
        finally:
            stopped.set()

    journal, claims, stopped = open_journal(postgres), [], asyncio.Event()
    async with ClusterQueue(journal, temporal, "w", worker) as queue:
        job = await queue.submit(embedded.work("x"))
        await until(stopped.is_set)
        assert (await queue.get(job.id)).status == "cancelled"
    assert [type(each) for each in claims] == [SessionBusy]


async def test_the_next_worker_starts_a_job_that_temporal_lost(postgres, opened):
    async with SharedQueue(open_journal(postgres), "w") as queue:
        job = await queue.submit(embedded.work("x", session="\U0001f600" * 200))
        await queue.journal.transact(lambda db: db.execute("DELETE FROM unsignalled", ()))
    async with opened() as (queue, _):
        assert (await queue.wait(job.id)).text == "X"


async def test_while_temporal_is_down_running_jobs_go_on_and_others_wait(
    postgres, tmp_path, caplog
):
    crew, port, server = embedded.Crew(), free_port(), ExitStack()

    def start():
        return server.enter_context(local.temporal(tmp_path / "temporal", port))

    with server:
        async with ClusterQueue(open_journal(postgres), start(), "w", crew) as queue:
            held = await queue.submit(embedded.work("hold"))
            await crew.holding.wait()
            await asyncio.to_thread(server.close)
            late = await queue.submit(embedded.work("late"))
            await asyncio.sleep(queue.journal.lease + 1)
            await asyncio.to_thread(start)
            assert (await queue.wait(late.id)).text == "LATE"
            crew.go.set()
            assert (await queue.wait(held.id)).text == "HOLD"
    assert crew.began == ["hold", "late"] and caplog.text.count("Temporal is away") == 1


async def test_a_job_stays_with_its_living_worker_whatever_temporal_offers(opened):
    async with opened(concurrency=1) as (first, crew):
        job = await first.submit(embedded.work("hold"))
        await crew.holding.wait()
        assert await first.change(lambda rows: rows.take_up(job.mailbox, "another 1")) is None
        assert 0 < await first.look(lambda rows: rows.seconds_to_next(job.mailbox)) <= 3
        crew.go.set()
        job = await first.wait(job.id)
    assert (job.status, job.starts, job.crashes) == ("done", 1, 0)


async def test_jobs_name_their_workspaces_and_are_approved_in_the_journal(
    workers, provider, root, tmp_path
):
    write = Reply(calls=[("Write", {"file_path": "a", "content": "x"})])
    provider.answer = lambda body: "Done." if results(body) else write
    origin = repository(tmp_path / "origin", README="")
    (shared := tmp_path / "shared").mkdir()
    workers(2, "--mode", "default")
    for workspace in (origin.as_uri(), "../shared"):
        id = norma(root, "jobs", "add", "Write.", "--workspace", workspace)
        while "Waits" not in norma(root, "jobs", "show", id):
            pass
        norma(root, "sessions", "approve", f"job-{id}")
        while (job := json.loads(norma(root, "jobs", "show", id, "--json")))["text"] != "Done.":
            assert job["status"] != "failed", job
        norma(root, "jobs", "wait", id)
    assert git(origin, "show", git(origin, "branch", "--list", "norma/*").strip() + ":a") == "x"
    assert (shared / "a").exists() and not (root / "a").exists() and not clones()


async def test_steering_approval_and_cancel_reach_a_job_on_another_worker(
    cluster, workers, provider, root
):
    def answer(body):
        if "Hang" in (said := json.dumps(body["messages"])):
            return Reply(then="hang")
        if not results(body):
            return Reply(
                calls=[("Bash", {"command": "touch a; until [ -e b ]; do sleep .1; done"})]
            )
        return "Heard." if "Be brief" in said else Reply(calls=[("LS", {"path": "."})], delay=0.2)

    provider.answer = answer
    workers(1)
    async with cluster(concurrency=0) as elsewhere:
        job = await elsewhere.jobs.wait(norma(root, "jobs", "add", "Touch."))
        (waiting,) = await elsewhere.pending(job.session)
        assert job.status == "waiting" and not (root / "a").exists()
        await elsewhere.answer(job.session, waiting.id, allow=True)
        await until((root / "a").exists)
        await elsewhere.jobs.steer(job.id, "Be brief.")
        (root / "b").touch()
        assert norma(root, "jobs", "wait", job.id) == "Heard."

        job = await elsewhere.submit("Hang.")
        await until(lambda: provider.in_flight)
        assert (await elsewhere.jobs.cancel(job.id)).status == "cancelled"


async def test_a_worker_that_closes_hands_its_job_on(cluster):
    async def stall(request):
        asked.set()
        await asyncio.Future()

    asked = asyncio.Event()
    async with cluster("One.", stall) as first:
        job = await first.submit(["First.", "Second."])
        await asked.wait()
    async with cluster("Two.") as second:
        job = await second.jobs.wait(job.id)
    assert (job.status, job.text, job.crashes) == ("done", "Two.", 0)


async def test_nothing_is_sent_or_run_until_the_database_is_back(cluster, postgres_server, caplog):
    @tool(approval=False)
    def pay() -> str:
        if not paid:
            postgres_server.close()
        paid.append(1)
        return "paid"

    def ask(request):
        asked.append(request)
        return [call("pay"), call("pay")] if len(asked) == 1 else "Checked."

    paid, asked = [], []
    async with cluster(ask, ask, tools=[pay], permissions=Permissions()) as host:
        job = await host.submit("Pay.")
        await until(lambda: paid)
        await host.jobs.temporal.stir("offered-during-the-outage")
        await asyncio.sleep(4)
        assert (len(paid), len(asked)) == (1, 1)
        await asyncio.to_thread(postgres_server.start)
        job = await host.jobs.wait(job.id)
    assert (job.status, job.text, job.starts > 1) == ("done", "Checked.", True)
    assert [each.status for each in asked[1].messages[-1].results] == ["unknown", "ok"]
    assert len(paid) == 2
    assert caplog.text.count("PostgreSQL is away") == caplog.text.count("stops until") == 1


async def test_a_git_workspaces_files_follow_the_job_to_the_next_worker(
    cluster, workers, provider, tmp_path
):
    def answer(body):
        if not (done := results(body)):
            return Reply(calls=[("Write", {"file_path": "a.txt", "content": "by the first\n"})])
        if len(provider.requests) == 2:
            return Reply(then="hang")
        return Reply(
            calls=[("Bash", {"command": "cat README a.txt > b.txt"})] * (len(done) == 1),
            text="Done.",
        )

    origin = repository(tmp_path / "origin", README="read me\n")
    provider.answer, flags = answer, ("--yes", "--workspace", origin.as_uri())
    (first,) = workers(1, *flags)
    async with cluster(workspace=origin.as_uri(), root=tmp_path, concurrency=0) as client:
        job = await client.submit("Write.", session="docs")
        await until(lambda: len(provider.requests) == 2)
        first.send_signal(signal.SIGSTOP)
        workers(1, *flags)
        assert (await client.jobs.wait(job.id)).status == "done"
        assert (await client.history("docs"))[-1].text == "Done."
    assert git(origin, "show", "norma/docs:b.txt") == "read me\nby the first\n"
    assert git(origin, "ls-tree", "--name-only", "main") == "README\n"


async def test_three_workers_race_on_one_budget_while_one_is_killed_and_one_paused(
    cluster, workers, provider, root
):
    def answer(body):
        job, turn = re.search(r"Job (\d+)", json.dumps(body["messages"]))[1], len(results(body))
        pay = f"echo {job}.{turn} $PPID >> payments; sleep 0.3"
        tokens = min(1000, body["max_tokens"])
        return Reply("Hi.", [("Bash", {"command": pay})] * (turn < 3), tokens, delay=0.1)

    def payments():
        return [line.split() for line in (root / "payments").read_text().splitlines()]

    def strike(process, blow):
        return until(
            lambda: (
                payments()[-1:]
                and payments()[-1][1] == str(process.pid)
                and not process.send_signal(blow)
            )
        )

    provider.answer = answer
    (root / "payments").touch()
    norma(root, "budget", "set", "team", "--cost", "1.5")
    killed, paused, _ = workers(3, "--yes", "--budget", "team")
    async with cluster(concurrency=0) as client:
        jobs = [await client.submit(f"Job {n}", on_failure="continue") for n in range(18)]
        await asyncio.gather(strike(killed, signal.SIGKILL), strike(paused, signal.SIGSTOP))
        for job in await client.jobs.list(["running"]):
            while (
                now := await client.jobs.get(job.id)
            ).starts == job.starts and now.status == "running":
                await asyncio.sleep(0.1)
        paused.send_signal(signal.SIGCONT)
        jobs = [await client.jobs.wait(job.id) for job in jobs]

    endings = Counter((job.status, job.reason) for job in jobs)
    (team,) = json.loads(norma(root, "budget", "show", "team", "--json"))
    print(endings, team, provider.bill, len(payments()), sum(job.crashes for job in jobs))
    assert endings.keys() == {("done", ""), ("waiting", "over_budget")}
    assert 1_000_000 < provider.bill <= round(team["spent"] * 1e6) <= 1_500_000
    assert max(Counter(payment for payment, _ in payments()).values()) == 1
    assert sum(job.crashes for job in jobs) >= 2 and paused.poll() is None


def test_one_command_starts_both_servers_and_ends_when_one_does(root, monkeypatch):
    ports = free_port(), free_port()
    flags = ["--postgres-port", str(ports[0]), "--temporal-port", str(ports[1])]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        command = [*NORMA, "cluster", "up", "--data", folder, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as servers:
            try:
                for pair in servers.stdout.readline().split()[1:]:
                    monkeypatch.setenv(*pair.split("=", 1))
                assert asyncio.run(one_job(root)).text == "Hi."
                postmaster = Path(folder, "postgres/data/postmaster.pid").read_text().split()[0]
                os.kill(int(postmaster), signal.SIGINT)
                assert servers.wait() == 1
            finally:
                servers.terminate()
    for port in ports:
        with pytest.raises(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            pass


async def one_job(root):
    async with Cluster(Scripted("Hi."), journal=os.environ["NORMA_JOURNAL"], root=root) as host:
        job = await host.jobs.wait((await host.submit("Go.")).id)
    host.journal.close()
    return job


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"journal": "runs.db"}, "norma cluster up"),
        ({"workspace": "https://ann:hunter2@127.0.0.1/a.git"}, "credential helper"),
        ({"workspace": "no/such/folder"}, "not a folder"),
        ({"workspace": "file:///no/such/repository"}, "cannot use the workspace"),
        ({"temporal": None}, "TEMPORAL_ADDRESS"),
        ({"budget": Budget(name="taem")}, "norma budget set taem"),
    ],
)
async def test_a_mistake_says_how_to_mend_it(cluster, options, fix, monkeypatch):
    monkeypatch.delenv("TEMPORAL_ADDRESS", raising=False)
    with pytest.raises(SetupError, match=fix):
        async with cluster(**options):
            pass
