"""Real model servers with small models, as `scripts/test --real` installs them."""

import http.client
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from norma.permissions.paths import has_settled

RECIPES = Path(__file__).parents[2] / "scripts" / "real"
START_SECONDS = 40


@pytest.fixture(scope="session")
def llama_server():
    """The base URL, without /v1, of llama-server with the model `smol` and a window of 2048."""
    yield from _llama_server(
        *("--model", installed("REAL_MODEL"), "--alias", "smol", "--ctx-size", "2048"),
        *("--chat-template-file", RECIPES / "chat_template.jinja"),
        *("--temp", "0"),  # Greedy unless a request says otherwise, so that tests repeat.
    )


@pytest.fixture(scope="module")
def llama_embeddings():
    """The same, for llama-server with the embedding model all-MiniLM-L6-v2."""
    yield from _llama_server("--model", installed("REAL_EMBEDDING_MODEL"), "--embeddings")


def _llama_server(*options):
    port = free_port()
    command = [
        installed("REAL_LLAMA_SERVER"),
        *options,
        *("--host", "127.0.0.1", "--port", str(port), "--offline", "--no-ui"),
        # More threads than free cores would slow it many times over.
        *("--parallel", "1", "--threads", "1"),
    ]
    with tempfile.TemporaryDirectory() as home, serving(command, {"HOME": home}, port, "/health"):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def ollama():
    """The base URL of Ollama with the model `smol` and a window of 2048."""
    yield from _ollama("smol", installed("REAL_MODEL"), (RECIPES / "Modelfile").read_text())


@pytest.fixture(scope="module")
def ollama_embeddings():
    """The base URL of Ollama with all-MiniLM-L6-v2, as `minilm`."""
    recipe = "FROM ./minilm.gguf\nPARAMETER num_thread 1\n"
    yield from _ollama("minilm", installed("REAL_EMBEDDING_MODEL"), recipe)


def _ollama(name, weights, recipe):
    port = free_port()
    program = installed("REAL_OLLAMA")
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        Path(home, "Modelfile").write_text(recipe)
        Path(home, f"{name}.gguf").symlink_to(weights)
        with serving([program, "serve"], env, port, "/api/version"):
            created = subprocess.run(
                [program, "create", name], cwd=home, env=env, capture_output=True, text=True
            )
            if created.returncode:
                pytest.fail(f"Ollama did not create the model:\n{created.stderr}", pytrace=False)
            yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    """The address of Temporal's development server."""
    from norma.host.cluster import local

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("HOME", str(folder := tmp_path_factory.mktemp("temporal")))
        address = stack.enter_context(local.temporal(folder, free_port()))
        patch.undo()
        yield address


def installed(variable):
    if variable not in os.environ:
        pytest.fail(f"{variable} is not set: run `scripts/test --real`.", pytrace=False)
    return os.environ[variable]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, env, port, health_path, folder=None):
    log = Path(env["HOME"], "server.log")
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not healthy(port, health_path):
            if server.poll() is not None or time.monotonic() > deadline:
                said = log.read_text(errors="replace")
                pytest.fail(f"{command[0]} did not start. Its log:\n{said}", pytrace=False)
            time.sleep(0.05)
        yield
    finally:
        server.terminate()
        try:
            server.wait(10)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def healthy(port, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=2)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError:
            return False


def settle(root):
    """Wait until every folder has been still for long enough to have its listing kept."""
    while not all(has_settled(each.stat().st_ctime_ns) for each in root.glob("**/")):
        time.sleep(0.02)
