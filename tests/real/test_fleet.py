"""Operating a cluster: its terms, deploys, commands and figures, and moving into one."""

# ruff: noqa: F811

import asyncio
import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import aiohttp
import psycopg
import pytest
from host.test_waiting import PRICE, set_budget
from host.test_workspaces import repository
from provider import Reply
from real.test_cluster import (  # noqa: F401
    NORMA,
    cluster,
    norma,
    results,
    root,
    until,
    workers,
)

from norma import Agent, Budget, JournalError, Permissions, SessionBusy, SetupError
from norma.host import Host, places
from norma.host.cluster import Cluster
from norma.host.cluster.health import health
from norma.host.cluster.moving import move
from norma.host.money import unspent
from norma.journal.opening import open_journal
from norma.testing import Scripted, call
from norma.web.server import serving

pytestmark = pytest.mark.real

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"
WRITE = call("Write", file_path="a.txt", content="a")


async def finish(host, prompt, **options):
    return await host.jobs.wait((await host.submit(prompt, **options)).id)


async def test_a_worker_keeps_to_the_queues_budget_and_rules_until_they_are_replaced(
    postgres, temporal, root, caplog
):
    def worker(*steps, **options):
        model = Scripted(*steps, price=PRICE)
        return Cluster(model, journal=postgres, temporal=temporal, root=root, **options)

    await set_budget(open_journal(postgres), "team", 0)
    rules = Permissions("acceptEdits", deny=["Edit(a.txt)"])
    freely = Permissions("bypassPermissions")
    async with worker(budget=Budget(name="team"), permissions=rules):
        pass
    with pytest.raises(SetupError, match="Wirte"):
        async with worker(permissions=Permissions(deny=["Wirte"])):
            pass
    async with worker(WRITE, "Refused.", permissions=freely) as host:
        job = await finish(host, "Write.")
        assert (job.status, job.reason) == ("waiting", "over_budget")
        await set_budget(host.journal, "team", 1)
        assert (await host.jobs.wait(job.id)).text == "Refused."
    assert not (root / "a.txt").exists() and "--replace-terms" in caplog.text
    async with worker(WRITE, "Written.", permissions=freely, replace_terms=True) as host:
        await finish(host, "Write.")
        assert str((await host.status()).terms) == "no named budget; bypassPermissions mode"
    assert (root / "a.txt").exists()


async def test_a_misspelt_namespace_stops_a_worker_and_fails_the_doctor(
    cluster, postgres, temporal, provider, monkeypatch
):
    monkeypatch.setenv("OLLAMA_HOST", provider.url)  # Or the doctor would try the usual ports.
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "defualt")
    with pytest.raises(SetupError, match="no such namespace"):
        async with cluster():
            pass
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    command = [*NORMA, "doctor", "--journal", postgres]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert "ok    PostgreSQL answers" in said and re.search("FAIL .*no such namespace", said)


def test_a_worker_with_a_health_port_in_use_makes_no_queue(postgres, temporal, provider, root):
    def refusal(*words):
        command = [*NORMA, *words, "--journal", postgres]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stderr

    model = ["-m", "openai-chat:m", "--base-url", provider.url]
    taken = provider.url.removeprefix("http://")
    assert "cannot listen" in refusal("worker", *model, "--temporal", temporal, "--health", taken)
    assert "no queue yet" in refusal("jobs", "add", "Pay.")


async def test_a_deploy_from_the_command_line_with_only_the_servers_addresses(
    workers, provider, root, tmp_path, monkeypatch
):
    def answer(body):
        wait = "echo 1 >> paid; until [ -e go ]; do sleep .05; done"
        calls = [("Bash", {"command": command}) for command in (wait, "echo 2 >> paid")]
        return "Paid." if results(body) else Reply(calls=calls)

    provider.answer = answer
    (shared := tmp_path / "shared").mkdir()
    (laptop := tmp_path / "laptop").mkdir()
    (first,) = workers(1, "--yes", "--workspace", shared, "--health", "127.0.0.1:0")
    log = tmp_path / "worker-0.log"
    address = "http://127.0.0.1:" + re.search(r"on port (\d+)", log.read_text())[1]
    id = norma(laptop, "jobs", "add", "Pay.")
    await until((shared / "paid").exists)
    # In the worker's own folder, this waits on that worker's socket at first.
    waiting = subprocess.Popen([*NORMA, "jobs", "wait", id], cwd=root, stdout=subprocess.PIPE)
    [queue] = json.loads(norma(laptop, "cluster", "status", "--json"))
    [listed] = queue["workers"]
    assert (queue["name"], listed["pid"], listed["running"]) == (str(shared), first.pid, 1)
    with monkeypatch.context() as patch:
        patch.delenv("NORMA_JOURNAL")
        assert id in norma(root, "jobs", "list")

    async with aiohttp.ClientSession(address) as http:
        assert (await http.get("/health")).status == 200
        first.terminate()
        await until(lambda: "Stopping" in log.read_text())
        assert [(await http.get(path)).status for path in ("/health", "/live")] == [503, 200]
    (shared / "go").touch()
    assert first.wait() == 0 and (shared / "paid").read_text() == "1\n"
    for line in log.read_text().splitlines():
        assert re.match(rf"\d{{4}}-\d\d-\d\dT[\d:]{{8}}Z {listed['id']} [A-Z]+ ", line)

    workers(1, "--yes", "--workspace", shared)
    assert waiting.communicate()[0] == b"Paid.\n"
    assert (shared / "paid").read_text() == "1\n2\n"
    assert not any("unknown" in each for each in results(provider.requests[-1]))


async def test_a_declined_push_fails_the_job_before_it_does_more(cluster, tmp_path):
    origin = repository(tmp_path / "origin", README="")
    hook = origin / ".git" / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    options = {"workspace": origin.as_uri(), "permissions": Permissions("acceptEdits")}
    async with cluster(WRITE, "Written.", **options) as host:
        job = await finish(host, "Write.")
    assert (job.status, job.starts) == ("failed", 1) and "declined" in job.error


async def test_the_inspector_and_opentelemetry_show_a_queue(cluster, postgres, root, monkeypatch):
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    from norma.host.cluster import metrics

    reader = InMemoryMetricReader()
    monkeypatch.setattr("opentelemetry.metrics.get_meter", MeterProvider([reader]).get_meter)
    metrics._make_gauges.cache_clear()
    async with cluster() as host:
        await host.jobs.pause()
        await host.submit("Tidy the <b>shelves</b>.")
        await host.submit("Later.", delay=999)
        data = await asyncio.to_thread(reader.get_metrics_data)
        assert (await health(host))["ok"]
        async with serving(open_journal(postgres), "/") as site, aiohttp.ClientSession() as http:
            page = await (await http.get(site.url + "jobs")).text()
    assert "Queued: 2" in page and "Tidy the &lt;b&gt;" in page and host.id in page
    gauges = {
        (metric.name, point.attributes.get("norma.job.status")): point.value
        for metric in data.resource_metrics[0].scope_metrics[0].metrics
        for point in metric.data.data_points
    }
    assert gauges["norma.queue.jobs", "queued"] == 2 and 0 < gauges["norma.queue.age", None] < 60
    assert gauges["norma.queue.workers", None] == gauges["norma.queue.paused", None] == 1


def table_sizes(file):
    with closing(sqlite3.connect(file)) as db:
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        ours = [name for (name,) in names if not name.startswith("sqlite_")]
        return {name: db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ours}


async def test_a_move_keeps_a_paused_approval_a_queued_job_and_todays_spend(
    postgres, temporal, root, tmp_path
):
    file, journal = tmp_path / "data" / "journal.db", open_journal(postgres)
    team = Budget(name="team", cost=1, per="day")
    async with Host(Scripted(WRITE, price=PRICE), root=root, data=file.parent, budget=team) as host:
        waiting = await finish(host, "Write.", session="s")
        behind = await host.submit("Then this.", session="s")
        left = await unspent(host.journal, team.limits.accounts[0])
        with pytest.raises(SessionBusy, match="stop its hosts"):
            await move(file, journal)
    with closing(sqlite3.connect(file)) as db, db:
        db.execute("INSERT INTO proxy_keys VALUES ('ana', 'ab', 'team', '', 1.5, NULL)")
        db.execute("INSERT INTO expired_asks VALUES (7, 'ask', 1.5, NULL, x'7b7d')")

    moved = await move(file, journal)
    assert moved == (table_sizes(file), {str(root): 2})
    for table, count in moved.rows.items():
        query = f"SELECT count(*) FROM {table}"
        assert await journal.look(lambda db: db.execute(query, ()).fetchall()) == [(count,)]  # noqa: B023
    assert await unspent(journal, team.limits.accounts[0]) == left < 1_000_000
    with pytest.raises(SetupError, match="nothing was moved"):
        await move(file, journal)
    async with Host(root=root, data=file.parent) as host:
        assert not await host.jobs.list()

    model = Scripted("Written.", "Behind.", price=PRICE)
    async with Cluster(model, journal=postgres, temporal=temporal, root=root) as host:
        [pending] = await host.pending(waiting)
        await host.answer(waiting, pending.id, True)
        assert (await host.jobs.wait(behind.id)).text == "Behind."
    assert (root / "a.txt").exists() and await unspent(journal, team.limits.accounts[0]) < left


async def test_the_command_moves_a_journal_of_release_0_1(postgres, root, tmp_path):
    file = shutil.copy(STORED / "journal.db", tmp_path)
    assert "entries: " in norma(root, "cluster", "move", file, "--journal", postgres)
    agent = Agent(Scripted("Madrid."), journal=postgres)
    assert len((await agent.session("capitals").run("Spain?")).messages) == 6
    assert len(await agent.session("paused").pending()) == 1


async def test_a_cluster_of_release_0_1_goes_on_and_its_workers_take_no_more(
    cluster, postgres, root, monkeypatch
):
    def start_as_release_0_1(db):
        db.execute("UPDATE jobs SET starts = starts WHERE status = 'queued'", ())

    key = places.digest("/srv/shop")
    monkeypatch.setattr(places, "digest", lambda name: key)
    schema = postgres.partition("schema=")[2].partition("&")[0]
    with psycopg.connect(postgres.partition("?")[0], autocommit=True) as db:
        db.execute((STORED / "cluster.sql").read_text().replace("'/srv/shop'", f"'{root}'"))
        db.execute(f"ALTER SCHEMA norma RENAME TO {schema}")
    async with cluster(concurrency=0) as client:
        done, waiting, behind = await client.jobs.list()
        await client.journal.transact(start_as_release_0_1)
    async with cluster("Written.", "Behind.") as host:
        with pytest.raises(JournalError, match="upgrade this worker"):
            await host.journal.transact(start_as_release_0_1)
        [pending] = await host.pending(waiting)
        await Agent(Scripted(), journal=postgres).session(waiting.waits_in).approve(pending.id)
        assert (await host.jobs.wait(behind.id)).text == "Behind."
    assert (done.text, (root / "a.txt").read_text()) == ("Hello.", "a")
