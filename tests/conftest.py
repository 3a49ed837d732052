import os
import signal
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

FOREIGN = ("NORMA_", "XDG_", "OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "AZURE_", "OLLAMA_")


def pytest_sessionstart():
    """A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """No test sees this machine's keys, proxies, config or cloud credentials."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(FOREIGN) or name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    return home


@pytest.fixture
def provider():
    from provider import Provider

    with Provider() as started:
        yield started


class Postgres(ExitStack):
    """A real server. `close` stops it, and `start` brings it back with its data."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    def start(self):
        from norma.host.cluster import local

        self.url = self.enter_context(local.postgres(self.folder, self.port))


@pytest.fixture(scope="session")
def postgres_server():
    with tempfile.TemporaryDirectory() as folder, Postgres(folder) as server:
        server.start()
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The URL of an empty journal, with short leases. A test that takes it is marked `real`."""
    from norma.journal.opening import open_journal

    yield (url := f"{postgres_server.url}?schema=test_{os.urandom(4).hex()}&lease=3")
    open_journal(url).close()
