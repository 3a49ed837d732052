"""`norma proxy` beside LiteLLM's proxy: added latency, CPU, memory, and how far budgets are passed.

    python -m venv /tmp/litellm && /tmp/litellm/bin/pip install 'litellm[proxy]==1.108.22'
    python benchmarks/team_proxy.py --litellm /tmp/litellm/bin/litellm [--postgres]

Each proxy is one process, with 20 budgets, in front of one provider on loopback. The client asks
the provider and each proxy by turns, and then sends each proxy 500 asks at once. LiteLLM's budgets
are those of 20 deployments, which it keeps in memory: its keys' budgets need Prisma's engines. So
it is measured with no database to read or write, and Norma with one. It runs on Linux.
"""

import argparse
import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp

from norma.host.cluster import local

sys.path.pop(0)  # Else `proxy` is the benchmark of that name.
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from provider import Reply
from proxy.biller import Biller
from proxy.team import key_with_budget, service

BUDGETS, LIMIT, AT_ONCE, TOKENS = 20, 0.10, 500, 500
MASTER_KEY = "sk-dummy-master-key"


class Target(NamedTuple):
    name: str
    url: str
    pid: int | None
    logins: dict
    """The key and the model for each budget. That of "ample" is never reached."""


def limits():
    return {"ample": 1000} | {f"b{number}": LIMIT for number in range(BUDGETS)}


@contextmanager
def litellm(program, biller, folder):
    usual = {"model": "openai/m", "api_base": f"{biller.url}/v1", "api_key": "dummy"}
    usual |= {"input_cost_per_token": 3e-6, "output_cost_per_token": 15e-6, "budget_duration": "1d"}
    models = [
        {"model_name": name, "litellm_params": usual | {"max_budget": limit}}
        for name, limit in limits().items()
    ]
    config = {"model_list": models, "general_settings": {"master_key": MASTER_KEY}}
    (folder / "litellm.yaml").write_text(
        json.dumps(config | {"router_settings": {"num_retries": 0}})
    )
    port = free_port()
    command = [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    env = {"HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
    with (
        (folder / "litellm.log").open("w") as log,
        subprocess.Popen(
            [*command, "--telemetry", "False"], cwd=folder, env=env, stdout=log, stderr=log
        ) as process,
    ):
        try:
            while not listens(port):
                assert process.poll() is None, (folder / "litellm.log").read_text()
                time.sleep(0.2)
            logins = {name: (MASTER_KEY, name) for name in limits()}
            yield Target("LiteLLM", f"http://127.0.0.1:{port}/v1", process.pid, logins)
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


async def ask(http, target, budget):
    """The status, and the milliseconds until the reply's first bytes."""
    key, model = target.logins[budget]
    said = [{"role": "user", "content": f"{budget} " + "word " * 100}]
    body = {"model": model, "messages": said, "max_tokens": TOKENS, "stream": True}
    start = time.perf_counter()
    url, headers = f"{target.url}/chat/completions", {"Authorization": f"Bearer {key}"}
    async with http.post(url, json=body, headers=headers) as reply:
        await reply.content.readany()
        took = time.perf_counter() - start
        await reply.read()
    return reply.status, took * 1000


def cpu_ms(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def peak_mb(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


async def latencies(http, direct, targets, asks):
    """By target: the median of what it adds, and its CPU time for an ask."""
    for target in targets * 10:
        await ask(http, target, "ample")
    before = {target.name: cpu_ms(target.pid) for target in targets}
    added = {target.name: [] for target in targets}
    for _ in range(asks):
        _, straight = await ask(http, direct, "ample")
        for target in targets:
            await asyncio.sleep(0.02)  # The one before it finishes its bookkeeping.
            status, took = await ask(http, target, "ample")
            assert status == 200
            added[target.name].append(took - straight)
    return {
        name: (statistics.median(added[name]), (cpu_ms(pid) - before[name]) / asks)
        for name, _, pid, _ in targets
    }


async def burst(http, target, biller):
    """What the provider billed to each budget, in dollars."""
    billed = Counter()

    def answer(body):
        budget = body["messages"][0]["content"].split()[0]
        billed[budget] += (biller.tokens(body) * 3 + TOKENS * 15) / 1e6
        return Reply("Hello.", tokens=TOKENS, delay=2)

    biller.answer = answer
    await asyncio.gather(*(ask(http, target, f"b{n % BUDGETS}") for n in range(AT_ONCE)))
    return billed


async def measure(options, stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    os.environ["HOME"] = str(folder)
    biller = stack.enter_context(Biller())
    targets = []
    journals = {"Norma, SQLite": str(folder / "team.db")}
    if options.postgres:
        data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        journals["Norma, PostgreSQL"] = stack.enter_context(local.postgres(data, free_port()))
    for name, journal in journals.items():
        keys = {each: await key_with_budget(journal, each, n) for each, n in limits().items()}
        copy = stack.enter_context(service(journal, biller, folder / f"{name}.log"))
        logins = {each: (key, "m") for each, key in keys.items()}
        targets.append(Target(name, f"{copy.url}/openai/v1", copy.pid, logins))
    if options.litellm:
        targets.append(stack.enter_context(litellm(options.litellm, biller, folder)))
    direct = Target("direct", f"{biller.url}/v1", None, {"ample": ("dummy", "m")})
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        timed = await latencies(http, direct, targets, options.asks)
        print("proxy               added ms  CPU ms  billed  of limits  budgets passed  peak MB")
        for target in targets:
            billed = await burst(http, target, biller)
            added, cpu = timed[target.name]
            passed = sum(each > LIMIT for each in billed.values())
            money = f"{billed.total():7.2f} {BUDGETS * LIMIT:10.2f} {passed:15}"
            print(f"{target.name:18} {added:9.2f} {cpu:7.2f} {money} {peak_mb(target.pid):8.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--asks", type=int, default=200)
    parser.add_argument("--litellm", help="its program")
    parser.add_argument("--postgres", action="store_true", help="start one, from the PATH")
    with ExitStack() as stack:
        asyncio.run(measure(parser.parse_args(), stack))


if __name__ == "__main__":
    main()
