"""What a person or a pipe may give as one prompt, and reading that from standard input.

A prompt may be up to 4 MB. A longer paste is left out, and a longer line from a pipe ends the chat.
A paste of over 10 lines or 1,000 characters is shown as a label, which Ctrl-G unfolds, and is sent
whole. Up and Ctrl-R recall the prompts of the project's last 20 sessions.

From a pipe, an approval takes the next line if that is an answer: `y`, `a`, `n`, `no, REASON` or a
blank. Otherwise the call is denied, and the line is the next prompt. A model's question always
takes the next line. A server's needs a `y`, and then takes a line for each field. A line that
starts with `!` is a prompt. Nothing is asked about trust or limits, and the exit code is that of
the first line that failed.

With `TERM=dumb`, or output that is not a terminal, the user gets plain lines and is asked as usual.
`NO_COLOR` turns colour off. Control characters from a model or a tool are spelled out.
"""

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
