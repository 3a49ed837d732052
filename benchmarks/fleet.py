"""A fleet's ordinary day, on real servers: `python benchmarks/fleet.py [DRILL...]`.

PostgreSQL's and Temporal's programs must be on PATH, as for `norma cluster up`. Each drill starts
its own servers and three `norma worker` processes, and exits with 1 if a promise is broken.

    deploy    each worker in turn gets SIGTERM and is replaced, under load
    temporal  Temporal is down for 60 s, while commands run
    both      a worker gets SIGTERM while Temporal is down
    database  PostgreSQL restarts, and is then down for longer than a lease
    git       the workspace's remote is away for 10 s
    leases    a workflow begun under a short lease is worked under a long one
    upgrade   workers of release 0.1.0 are replaced by those of this one, under load
    idle      200 jobs wait on the model: transactions a second, and how soon a cancel lands
"""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psycopg

REPOSITORY = Path(__file__).parent.parent
sys.path.insert(0, str(REPOSITORY / "tests"))

from provider import Provider, Reply  # noqa: E402

from norma.host.cluster import Cluster, local  # noqa: E402
from norma.journal.facts import Cancel  # noqa: E402
from norma.journal.opening import open_journal  # noqa: E402

RELEASE_0_1 = "1c54bbe"
TURNS = 3


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def git(folder, *words):
    who = ["-c", "user.name=n", "-c", "user.email=n@localhost"]
    done = subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode()


async def until(condition):
    async with asyncio.timeout(300):
        while not condition():
            await asyncio.sleep(0.05)


class Fleet(ExitStack):
    """The servers, the workers, and a model that has each job run `TURNS` commands."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.root = folder / "project"
        self.root.mkdir()
        self.workspace = str(self.root)
        self.effects = folder / "effects"
        self.effects.touch()
        self.seconds = 1
        self.workers, self.logs = [], []
        self.ports = {"postgres": free_port(), "temporal": free_port()}
        self.servers = {name: self.enter_context(ExitStack()) for name in self.ports}
        self.provider = self.enter_context(Provider())
        self.provider.answer, self.provider.keeps_requests = self.answer, False
        self.url, self.temporal = self.start("postgres"), self.start("temporal")

    def start(self, name):
        server = getattr(local, name)(self.folder / name, self.ports[name])
        return self.servers[name].enter_context(server)

    def answer(self, body):
        job = re.search(r"Job (\d+)", json.dumps(body["messages"]))[1]
        turn = sum(each["role"] == "tool" for each in body["messages"])
        effect = f"echo {job}.{turn} >> {self.effects}; echo {turn} >> done-{job}.txt"
        command = f"sleep {self.seconds / 2}; {effect}; sleep {self.seconds / 2}"
        return Reply("Done.", [("Bash", {"command": command})] * (turn < TURNS))

    def logged(self):
        return "".join(log.read_text() for log in self.logs)

    def made(self):
        return self.effects.read_text().split()

    async def worker(self, *, jobs=4, lease=15, source=None):
        log = self.folder / f"worker-{len(self.logs)}.log"
        self.logs.append(log)
        env = os.environ | {"NORMA_PERMISSIONS_SANDBOX": "false", "TEMPORAL_ADDRESS": self.temporal}
        env |= {"NORMA_JOURNAL": f"{self.url}?lease={lease}"}
        env |= {"PYTHONPATH": str(source)} if source else {}
        model = ["-m", "openai-chat:m", "--base-url", f"{self.provider.url}/v1", "--price", "3,15"]
        flags = [*model, "--yes", "-j", str(jobs), "--workspace", self.workspace]
        with log.open("w") as output:
            command = [sys.executable, "-m", "norma", "worker", *flags]
            process = subprocess.Popen(
                command, cwd=self.root, env=env, stdout=output, stderr=output
            )
        self.callback(process.wait)
        self.callback(process.kill)
        await until(lambda: "Working on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        self.workers.append(process)
        return process

    async def three_workers(self, **options):
        return await asyncio.gather(*(self.worker(**options) for _ in range(3)))

    def client(self):
        return Cluster(journal=self.url, workspace=self.workspace, root=self.root)

    async def load(self, client, count):
        jobs = [await client.submit(f"Job {n}") for n in range(count)]
        await until(self.made)
        return jobs

    async def judge(self, client, jobs, *, unknown_allowed=False):
        async with asyncio.timeout(400):
            jobs = [await client.jobs.wait(job.id) for job in jobs]
        calls = Counter()
        async for stored in client.journal.scan(["finished"]):
            calls[stored.entry.fact.result.status] += 1
        effects = Counter(self.made())
        logged = self.logged()
        found = {
            "jobs": dict(Counter(job.status for job in jobs)),
            "handed on": sum(job.starts - 1 for job in jobs),
            "crashes": sum(job.crashes for job in jobs),
            "calls": dict(calls),
            "effects": len(effects),
            "repeated": sum(effects.values()) - len(effects),
            "warnings": logged.count(" WARNING "),
            "tracebacks": logged.count("Traceback"),
        }
        print(found)
        assert found["jobs"] == {"done": len(jobs)} and not found["repeated"]
        assert unknown_allowed or calls == {"ok": len(effects)} == {"ok": len(jobs) * TURNS}
        return found


async def stop(process):
    began = time.monotonic()
    process.terminate()
    await until(lambda: process.poll() is not None)
    print(f"A worker stopped in {time.monotonic() - began:.1f} s, with code {process.returncode}")


async def deploy(fleet):
    fleet.seconds = 3
    old = await fleet.three_workers()
    async with fleet.client() as client:
        jobs = await fleet.load(client, 60)
        for process in old:
            await stop(process)
            await fleet.worker()
        found = await fleet.judge(client, jobs)
    assert found["handed on"] and not found["crashes"]


async def temporal(fleet):
    fleet.seconds = 30
    await fleet.three_workers()
    async with fleet.client() as client:
        jobs = await fleet.load(client, 18)
        await asyncio.to_thread(fleet.servers["temporal"].close)
        await asyncio.sleep(60)
        fleet.seconds = 1
        await asyncio.to_thread(fleet.start, "temporal")
        found = await fleet.judge(client, jobs)
    assert not found["handed on"] and not found["tracebacks"]


async def stop_in_outage(fleet):
    fleet.seconds = 6
    process = await fleet.worker()
    async with fleet.client() as client:
        jobs = await fleet.load(client, 4)
        await asyncio.to_thread(fleet.servers["temporal"].close)
        await stop(process)
        await asyncio.to_thread(fleet.start, "temporal")
        fleet.seconds = 1
        await fleet.worker()
        found = await fleet.judge(client, jobs)
    assert process.returncode == 0 and not found["tracebacks"]


async def database(fleet):
    await fleet.three_workers()
    async with fleet.client() as client:
        jobs = await fleet.load(client, 48)
        for seconds in (1, 25):
            made = len(fleet.made())
            await until(lambda: len(fleet.made()) > made + 12)  # noqa: B023
            await asyncio.to_thread(fleet.servers["postgres"].close)
            await asyncio.sleep(seconds)
            await asyncio.to_thread(fleet.start, "postgres")
        found = await fleet.judge(client, jobs, unknown_allowed=True)
    assert not found["tracebacks"]


async def git_outage(fleet):
    origin = fleet.folder / "origin"
    git(fleet.folder, "init", "-b", "main", "origin")
    git(origin, "commit", "--allow-empty", "-m", "First")
    fleet.workspace = origin.as_uri()
    await fleet.three_workers()
    async with fleet.client() as client:
        jobs = await fleet.load(client, 24)
        away = origin.rename(origin.with_name("away"))
        await asyncio.sleep(10)
        away.rename(origin)
        await fleet.judge(client, jobs)
    for number, job in enumerate(jobs):
        assert git(origin, "show", f"norma/{job.session}:done-{number}.txt") == "0\n1\n2\n"


async def leases(fleet):
    fleet.seconds = 20
    await fleet.worker(jobs=1, lease=5)
    await fleet.worker(jobs=3, lease=120)
    async with fleet.client() as client:
        found = await fleet.judge(client, await fleet.load(client, 4))
    assert not found["handed on"]


async def upgrade(fleet):
    archive = fleet.folder / "old.tar"
    git(REPOSITORY, "archive", "-o", str(archive), RELEASE_0_1, "src")
    subprocess.run(["tar", "xf", archive], cwd=fleet.folder, check=True)
    fleet.seconds = 3
    old = await fleet.three_workers(source=fleet.folder / "src")
    async with fleet.client() as client:
        jobs = await fleet.load(client, 48)
        await fleet.three_workers()
        # Release 0.1.0 does not drain, so its workers are stopped once they have no job left.
        while True:
            status = await client.status()
            if status.jobs["running"] == sum(worker.running for worker in status.workers):
                break
            await asyncio.sleep(0.5)
        for process in old:
            await stop(process)
        await fleet.judge(client, jobs)
    try:
        await fleet.worker(source=fleet.folder / "src")
    except AssertionError as refusal:
        print(f"An old worker that is started again says: {refusal}")
    else:
        raise AssertionError("an old worker started")


async def idle(fleet):
    def transactions():
        query = "SELECT sum(xact_commit + xact_rollback) FROM pg_stat_database"
        with psycopg.connect(fleet.url, autocommit=True) as db:
            return db.execute(query).fetchone()[0]

    fleet.provider.answer = lambda body: Reply(delay=600)
    await fleet.three_workers(jobs=67)
    async with fleet.client() as client:
        jobs = [await client.submit(f"Job {n}") for n in range(200)]
        await until(lambda: fleet.provider.in_flight == 200)
        await asyncio.sleep(12)  # An idle backend reports its counts within ten seconds.
        before = transactions()
        await asyncio.sleep(20)
        rate = (transactions() - before) / 20
        ways = {
            "job": lambda job: client.jobs.cancel(job.id),
            "session": lambda job: client.journal.post(client.session_id(job), Cancel()),
        }
        print(f"200 jobs on three workers: {rate:.1f} transactions a second")
        for way, cancel in ways.items():
            times = []
            for _ in range(10):
                left, began = fleet.provider.in_flight - 1, time.monotonic()
                cancelling = asyncio.create_task(cancel(jobs.pop()))
                await until(lambda: fleet.provider.in_flight == left)  # noqa: B023
                times.append(time.monotonic() - began)
                await cancelling
            print(f"A {way}'s cancel hangs up on the model in at most {max(times):.2f} s")
    assert rate < 20


DRILLS = {
    "deploy": deploy,
    "temporal": temporal,
    "both": stop_in_outage,
    "database": database,
    "git": git_outage,
    "leases": leases,
    "upgrade": upgrade,
    "idle": idle,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or DRILLS:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder).chmod(0o711)  # As root, PostgreSQL runs as nobody.
            kept = {"PATH": os.environ["PATH"], "HOME": folder, "OPENAI_API_KEY": "dummy-key-123"}
            os.environ.clear()
            os.environ.update(kept)
            with Fleet(Path(folder)) as fleet:
                try:
                    asyncio.run(DRILLS[name](fleet))
                except Exception:
                    print(fleet.logged(), file=sys.stderr)
                    raise
                finally:
                    open_journal(fleet.url).close()
