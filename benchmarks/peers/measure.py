"""Starting the mock server, and running one client against it in a process of its own."""

import compileall
import json
import os
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

from scenarios import SCENARIOS, Scenario
from script import RESULT_BYTES, Script
from worker import DATABASE

HERE = Path(__file__).resolve().parent
TIMEOUT = 300
QUIET = {
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}
Readings = dict[str, float]


class Failed(Exception):
    """The client crashed, or did not do the whole job."""


@dataclass(frozen=True)
class Bench:
    url: str
    env: dict[str, str]
    """All that a client's environment holds: nothing is inherited, so no key and no proxy."""
    tool: str

    def measure(self, client: str, name: str, profile: Path | None = None) -> Readings:
        command = [sys.executable, HERE / "worker.py", client, name, self.url, self.tool]
        command += [profile.resolve()] if profile else []
        self._take_tally()
        with tempfile.TemporaryDirectory(dir=self.env["HOME"]) as folder:
            started = time.time()
            readings = self._run(command, folder)
            readings["wall"] = readings.pop("ended") - started
            if SCENARIOS[name].sqlite:
                readings["disk"] = _size(Path(folder, DATABASE))
        _check_requests(SCENARIOS[name], self._take_tally())
        return readings

    def _run(self, command: list[str | Path], folder: str) -> Readings:
        try:
            done = subprocess.run(
                command, cwd=folder, env=self.env, capture_output=True, text=True, timeout=TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"no answer in {TIMEOUT} s") from None
        if done.returncode:
            raise Failed(done.stderr.strip() or f"exit code {done.returncode}")
        return json.loads(done.stdout.splitlines()[-1])

    def _take_tally(self) -> dict[str, int]:
        tls = ssl.create_default_context(cafile=self.env.get("SSL_CERT_FILE"))
        opener = build_opener(ProxyHandler({}), HTTPSHandler(context=tls))
        with opener.open(f"{self.url}/tally") as response:
            return json.load(response)


def _check_requests(scenario: Scenario, tally: dict[str, int]) -> None:
    """The server's own count shows a client that retried, or trimmed its history."""
    requests = least = 0
    for name in [*scenario.warm_up, *[scenario.script] * scenario.repeats * scenario.sessions]:
        calls = Script.named(name).calls
        requests += len(calls) + 1
        least += sum((len(call) + RESULT_BYTES) * n for n, call in enumerate(reversed(calls), 1))
    if tally["requests"] != requests:
        raise Failed(f"it made {tally['requests']} requests, not {requests}")
    if tally["bytes"] < least:
        raise Failed(f"it sent {tally['bytes']} bytes, and whole histories take over {least}")


def _size(database: Path) -> int:
    """With the log folded in, so that it does not matter who closed their connection."""
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return database.stat().st_size


@contextmanager
def open_bench(*, tls: bool, tool: str) -> Iterator[Bench]:
    for source in (HERE, HERE.parents[1] / "src"):  # pip has compiled the rest.
        compileall.compile_dir(source, quiet=1)
    with tempfile.TemporaryDirectory() as home:
        env = QUIET | {"HOME": home, "PATH": os.defpath}
        command = [sys.executable, str(HERE / "server.py")]
        if tls:
            import trustme

            authority = trustme.CA()
            env["SSL_CERT_FILE"], pem = f"{home}/authority.pem", f"{home}/server.pem"
            authority.cert_pem.write_to_path(env["SSL_CERT_FILE"])
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
            command.append(pem)
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                if not (url := server.stdout.readline().strip()):
                    sys.exit("The mock server did not start.")
                yield Bench(url, env, tool)
            finally:
                server.terminate()
