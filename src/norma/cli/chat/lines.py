"""What a person or a pipe may give as one prompt, and reading that from standard input."""

import sys

from ...core.failures import SetupError

MAX_PROMPT = 4_000_000
"""Characters, or from a pipe bytes. It is about a million tokens."""
TOO_LONG = f"a prompt may be up to {MAX_PROMPT // 10**6} MB: save the text in a file, and name that"


def is_shell(line: str) -> bool:
    """Whether a line is `!command`. An image in Markdown begins much the same."""
    return line.startswith("!") and not line.startswith("![")


class Lines:
    """Reads standard input a line at a time, and refuses one that is too long or is not text."""

    def __init__(self) -> None:
        # Not sys.stdin itself, whose lock a thread that is still reading would hold at exit.
        self._input = open(sys.stdin.fileno(), "rb", closefd=False) if sys.stdin else None  # noqa: SIM115

    def read(self) -> str | None:
        """Block for the next line and return it stripped, or None at the end of input.

        Raises:
            SetupError: The line is over `MAX_PROMPT` bytes, or has a NUL.
        """
        data = self._input.readline(MAX_PROMPT + 1) if self._input else b""
        if len(data) > MAX_PROMPT:
            raise SetupError(TOO_LONG)
        if b"\0" in data:
            raise SetupError("the piped input is not UTF-8 text: save it as that")
        return data.decode("utf-8-sig", "replace").strip() if data else None
