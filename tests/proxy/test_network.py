"""What a capped program can reach. Providers' own names are refused before they are looked up."""

import os
import socket
import subprocess
import sys
import time

import pytest
from provider import Provider
from proxy.team import NORMA

from norma.permissions import Sandbox

pytestmark = pytest.mark.slow
private = pytest.mark.skipif(
    sys.platform != "linux" or bool(Sandbox.problem()), reason="it needs a private network"
)

FETCHER = """
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        urllib.request.urlopen(url)
    except OSError as error:
        print(error)
"""
SERVER = """
import socket, sys
with socket.create_server(("127.0.0.1", 0)) as server:
    print(server.getsockname()[1], flush=True)
    server.accept()[0].sendall(b"from inside")
with socket.socket(type=socket.SOCK_DGRAM) as lost:
    lost.sendto(b"as to a resolver that is not there", ("127.0.0.1", 9))
"""


def command(network, *program):
    return [*NORMA, "cap", "--cost", "1", "--network", network, sys.executable, "-c", *program]


@pytest.mark.parametrize("network", ["open", pytest.param("private", marks=private)])
def test_a_provider_is_refused_with_the_reason_and_another_host_passes(biller, tmp_path, network):
    env = os.environ | biller.env | {"OPENAI_BASE_URL": "https://gateway.invalid/v1"}
    with Provider() as other:
        urls = ["https://gateway.invalid/v1/models", f"{other.url}/", f"{biller.url}/v1/models"]
        done = subprocess.run(
            command(network, FETCHER, *urls), cwd=tmp_path, env=env, capture_output=True, text=True
        )
    named, passed, on_loopback = done.stdout.splitlines()
    assert "403 norma: a direct connection to gateway.invalid would go around" in named
    assert "404" in passed and "refused: direct connections to gateway.invalid" in done.stderr
    assert ("would go around" in on_loopback) == (network == "private")
    assert "another machine" not in done.stderr


@private
def test_a_private_programs_server_is_in_reach_and_a_failed_connection_is_explained(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("private", SERVER), cwd=tmp_path, **pipes) as running:
        address = ("127.0.0.1", int(running.stdout.readline()))
        while True:
            with socket.socket() as client:
                if client.connect_ex(address) == 0:
                    assert client.recv(100) == b"from inside"
                    break
            time.sleep(0.05)
        assert "--network open" in running.stderr.read()


def test_the_providers_own_hosts_are_known():
    from norma.catalog.providers import PROVIDER_HOST
    from norma.models.routes import PRESETS
    from norma.system.addresses import host_of

    hosts = [host_of(each.url) for each in PRESETS.values() if each.listed_as and each.url]
    hosts += ["eu.api.openai.com", "acme.openai.azure.com", "us-east5-aiplatform.googleapis.com"]
    assert all(map(PROVIDER_HOST.fullmatch, [*hosts, "bedrock-runtime.eu-west-1.amazonaws.com"]))
    assert not any(map(PROVIDER_HOST.fullmatch, ["github.com", "storage.googleapis.com"]))


@private
def test_a_private_program_may_have_hundreds_of_connections_to_the_proxy(tmp_path):
    program = """
import os, socket, urllib.parse
url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
clients = [socket.create_connection((url.hostname, url.port)) for _ in range(400)]
for client in reversed(clients):
    client.sendall(b"GET / HTTP/1.1\\r\\nHost: proxy\\r\\n\\r\\n")
    assert client.recv(100).startswith(b"HTTP/1.1 404")
"""
    assert subprocess.run(command("private", program), cwd=tmp_path).returncode == 0
