"""Driving the clients in chat_clients.mjs, which run in one Node process."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from real.conftest import installed

PROTOCOLS = ["ai_sdk", "ag_ui"]


@contextmanager
def node_with_clients(folder):
    (folder / "node_modules").symlink_to(installed("REAL_CHAT_MODULES"))
    script = shutil.copy(Path(__file__).with_suffix(".mjs"), folder)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([installed("REAL_NODE"), script], env={}, **pipes) as node:
        try:
            yield node
        finally:
            node.kill()


class Client:
    """One tab. Each method is the JavaScript client's, and gives what the tab then shows."""

    def __init__(self, node, protocol, server, customer="ana", chat="chat-1"):
        self.name = os.urandom(4).hex()
        self.protocol, self.server, self.customer, self.chat = protocol, server, customer, chat
        self._node = node

    def __getattr__(self, method):
        return partial(self._call, method)

    async def _call(self, method, *values, waits=True):
        about = {key: value for key, value in vars(self).items() if key != "_node"}
        line = json.dumps({**about, "method": method, "values": values, "waits": waits})
        print(line, file=self._node.stdin, flush=True)
        view = json.loads(await asyncio.to_thread(self._node.stdout.readline))
        assert view["complaints"] == []
        return SimpleNamespace(**view)

    async def until(self, line):
        while line not in (view := await self.view()).shown:
            assert view.error is None
            await asyncio.sleep(0.01)
        return view
