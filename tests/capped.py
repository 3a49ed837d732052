"""`norma` in a child process that has little memory."""

import os
import subprocess
import sys

import pytest

only_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
_CAPPED = """import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, [int(sys.argv.pop(1)) << 20] * 2)
from norma.cli.main import main
main()"""


def norma_capped(*arguments, cwd, stdin=os.devnull, megabytes=300):
    """Its exit code and standard error, where there must be no traceback."""
    with open(stdin, "rb") as given:  # noqa: PTH123
        command = [sys.executable, "-c", _CAPPED, str(megabytes), *arguments]
        done = subprocess.run(command, cwd=cwd, stdin=given, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr[-2000:]
    return done.returncode, done.stderr
