"""PostgreSQL and Temporal on this machine, for development. Both listen on loopback alone."""

import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ...core.failures import Failure, SetupError

_START_SECONDS = 60
_STOP_SECONDS = 15
_INSTALL = "install it, as with `micromamba install -c conda-forge postgresql temporalio-cli`"


class LocalServer(NamedTuple):
    """A server that this process has started."""

    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def last_words(self) -> str:
        """The end of its log, on one line."""
        return " ".join(self.log.read_text(errors="replace")[-600:].split())


def watch(servers: Sequence[LocalServer]) -> NoReturn:
    """Block for as long as all of the servers run, and then raise a `Failure` that says why not."""
    while True:
        for server in servers:
            code = server.process.poll()
            if code is not None:
                raise Failure(f"{server.name} has exited with {code}: {server.last_words()}")
        time.sleep(0.25)


@contextmanager
def postgres(folder: Path, port: int, started: list[LocalServer] | None = None) -> Iterator[str]:
    """Run a PostgreSQL server for a block, and give its URL.

    The data and a random password are kept in `folder`. The server is added to `started`.

    Raises:
        SetupError: It is not installed or did not start, or the port is taken.
    """
    programs = _postgres_programs()
    data = folder / "data"
    secret = folder / "password"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # PostgreSQL does not run as root.
    account: dict[str, Any] = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
    if not (data / "PG_VERSION").exists():
        secret.touch(mode=0o600)
        secret.write_text(secrets.token_hex(16))
        if account:
            for path in (folder, secret):
                shutil.chown(path, account["user"])
        make: list[str | Path] = [
            programs / "initdb",
            "-D",
            data,
            "-U",
            "norma",
            "--pwfile",
            secret,
        ]
        make += ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
        made = subprocess.run(make, capture_output=True, text=True, cwd="/", **account)
        if made.returncode:
            raise SetupError(f"PostgreSQL could not set up {data}: {made.stderr.strip()}")
    address = ["-h", "127.0.0.1", "-p", str(port)]
    serve: list[str | Path] = [programs / "postgres", "-D", data, "-k", "", *address]
    with _serving(serve, [programs / "pg_isready", *address], folder / "log", **account) as server:
        if started is not None:
            started.append(server)
        yield f"postgresql://norma:{secret.read_text()}@127.0.0.1:{port}/postgres"


@contextmanager
def temporal(folder: Path, port: int, started: list[LocalServer] | None = None) -> Iterator[str]:
    """Run Temporal's development server for a block, add it to `started`, and give its address.

    Raises:
        SetupError: It is not installed or did not start, or the port is taken.
    """
    program = shutil.which("temporal")
    if program is None:
        raise SetupError(f"Temporal's command is not on PATH: {_INSTALL}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    address = f"127.0.0.1:{port}"
    serve = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    probe = [program, "operator", "namespace", "describe", "-n", "default", "--address", address]
    with _serving([*serve, "--db-filename", folder / "data.db"], probe, folder / "log") as server:
        if started is not None:
            started.append(server)
        yield address


def _postgres_programs() -> Path:
    """Debian keeps them off PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    if installed := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return installed[-1].parent
    raise SetupError(f"PostgreSQL's initdb is not on PATH: {_INSTALL}")


@contextmanager
def _serving(
    command: Sequence[str | Path], probe: Sequence[str | Path], log: Path, **account: Any
) -> Iterator[LocalServer]:
    def answers() -> bool:
        return not subprocess.run(probe, capture_output=True).returncode

    name = Path(command[0]).name
    if answers():
        raise SetupError(f"another {name} already has that port: use it, or choose another port")
    with log.open("wb") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        server = subprocess.Popen(command, cwd="/", process_group=0, **streams, **account)
    started = LocalServer(name, server, log)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not answers():
            if server.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"{name} did not start: {started.last_words()}")
            time.sleep(0.1)
        yield started
    finally:
        server.send_signal(signal.SIGINT)
        try:
            server.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()
