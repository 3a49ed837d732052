"""`norma` on a real pseudo-terminal, with pyte as the terminal."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time

import pyte

NORMA = [sys.executable, "-m", "norma"]
ESC, CTRL_C, CTRL_D, TAB, UP = "\x1b", "\x03", "\x04", "\t", "\x1b[A"
SHIFT_TAB = "\x1b[Z"


def flags_for(provider):
    model = ["-m", "openai-chat:qwen3-coder", "--base-url", f"{provider.url}/v1"]
    return [*model, "--api-key", "dummy-key-123", "--price", "3,15", "--window", "128000"]


class Screen(pyte.HistoryScreen):
    __getattribute__ = object.__getattribute__  # Its wrapper serves paging, and is slow.

    def select_graphic_rendition(self, *codes, **options):
        """pyte knows no faint text, so blinking stands for it."""
        more = {2: [5], 22: [22, 25]}
        super().select_graphic_rendition(*(n for code in codes for n in more.get(code, [code])))


class Terminal:
    def __init__(self, arguments, cwd, columns=90, rows=30, **env):
        self.screen = Screen(columns, rows, history=10_000)
        self.raw, self._stream = b"", pyte.ByteStream(self.screen)
        self.fd, self.inner = os.openpty()
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        usual = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            [*NORMA, *arguments],
            stdin=self.inner,
            stdout=self.inner,
            stderr=self.inner,
            cwd=cwd,
            env=usual | {"TERM": "xterm-256color"} | env,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
        os.close(self.inner)

    @property
    def rows(self):
        screen = self.screen
        return [*screen.history.top, *(screen.buffer[y] for y in range(screen.lines))]

    @property
    def text(self):
        """The scrollback and the screen."""
        lines = ("".join(row[x].data for x in range(self.screen.columns)) for row in self.rows)
        return "\n".join(map(str.rstrip, lines)).rstrip()

    def cell(self, words):
        """The first character of the last place where these words stand."""
        y, line = [each for each in enumerate(self.text.split("\n")) if words in each[1]][-1]
        return self.rows[y][line.index(words)]

    def press(self, keys):
        os.write(self.fd, keys.encode())

    def enter(self, line, then=None):
        before = self.text.count(then or "")
        self.press(f"{line}\r")
        if then:
            self.until(lambda: self.text.count(then) > before)

    def read(self, seconds):
        while select.select([self.fd], [], [], seconds)[0]:
            self.raw += (data := os.read(self.fd, 1 << 16))
            self._stream.feed(data)
            seconds = 0

    def until(self, holds):
        deadline = time.monotonic() + 20
        while not holds():
            assert time.monotonic() < deadline, self.text
            self.read(0.02)

    def see(self, *all_of):
        self.until(lambda: all(words in self.text for words in all_of))

    def idle(self):
        """Until the agent is there, and no run is under way."""
        self.until(lambda: re.search(r"> Give a task.*\n─+\n.*(\$|unknown).*$", self.text))

    def ended(self):
        self.until(lambda: self.process.poll() is not None)
        self.read(0)
        return self.process.returncode
