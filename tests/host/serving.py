"""`norma serve` and its clients, as processes."""

import json
import subprocess
import sys
from contextlib import contextmanager

NORMA = [sys.executable, "-m", "norma"]


@contextmanager
def serving(root, *flags):
    """The process, once it serves. Its `entry` is what it printed for an editor."""
    command = [*NORMA, "serve", "--dir", str(root), *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as host:
        try:
            host.said = ""
            while "Serving" not in host.said:
                line = host.stderr.readline()
                assert line, host.said
                host.said += line
            if "off" not in flags:
                host.entry = json.loads(host.stdout.readline())["mcpServers"]["norma"]
            yield host
        finally:
            host.terminate()
            host.communicate(timeout=10)
