"""`norma proxy` in processes of its own, and the commands that its operator runs."""

import asyncio
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

from proxy.capping import MESSAGES, PLAIN

from norma import Budget
from norma.budgets import accounts
from norma.journal.opening import open_journal
from norma.protocols.proxy.service.keys import KeyStore

NORMA = [sys.executable, "-m", "norma"]


def norma(journal, *words):
    return subprocess.run([*NORMA, *words, "--journal", journal], capture_output=True, text=True)


async def key_with_budget(journal, name, cost, models=()):
    """Quicker than the two commands."""
    base, account = open_journal(journal), Budget(name=name, cost=cost).limits.accounts[0]
    await base.transact(lambda db: accounts.pin(base, db, account, int(time.time())))
    return await KeyStore(base).add(name, name, models)


@contextmanager
def service(journal, biller, log, *flags):
    """The process, with its `url`. `log` is the file for what it says."""
    command = [*NORMA, "proxy", "--port", "0", "--price", "3,15", "--journal", journal, *flags]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=os.environ | biller.env, stderr=errors) as process,
    ):
        try:
            while not (found := re.search(r"listening on (\S+),", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            process.url = found[1]
            yield process
        finally:
            process.kill()


async def ask(http, copy, key, path=MESSAGES, headers=(), **fields):
    sent = {"Authorization": f"Bearer {key}", **dict(headers)}
    async with http.post(copy.url + path, json=PLAIN[path] | fields, headers=sent) as reply:
        return reply.status, await reply.text()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)
