"""Running git so that neither a hook nor the user's settings change what it does."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

from ..core.failures import Failure
from ..core.text import one_line
from .threads import in_thread

# A hook may be a file that an agent has just edited, and it would run outside the sandbox.
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "checkout.workers=0",
    "diff.relative=false",
    "gc.auto=0",
    "log.showSignature=false",
    "maintenance.auto=false",
    "merge.autoStash=false",
    "merge.ff=true",
    "merge.verifySignatures=false",
    "push.recurseSubmodules=no",
    "rerere.enabled=false",
    "submodule.recurse=false",
)
_OPTIONS = [word for each in _SETTINGS for word in ("-c", each)]
_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_READING_ONLY = {"GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
_QUERY_SECONDS = 3


class GitError(Failure):
    """A git command failed. `said` is why, in one line."""

    def __init__(self, command: str, said: str) -> None:
        self.said = one_line(said)
        super().__init__(f"git {command} failed: {self.said}")


class GitTooSlow(GitError):
    """Git gave no answer in time."""


class Git:
    """Git in one `folder`, with `options` before each command. It never prompts."""

    def __init__(self, folder: Path | str, options: Sequence[str] = ()) -> None:
        self.folder, self._options = Path(folder), options

    def __call__(self, *arguments: str, input: str = "", index: Path | None = None) -> str:
        """Run a command to its end, and give its output. It blocks, and raises `GitError`.

        `index` is a file to use in place of the repository's own.
        """
        return _output(self._start(arguments, index), arguments[0], input)

    async def run(self, *arguments: str, seconds: float, index: Path | None = None) -> str:
        """A call that does not block, and is killed by a cancel or after some `seconds`."""
        process = self._start(arguments, index)
        try:
            return await in_thread(_output, process, arguments[0], "", seconds)
        finally:
            if process.returncode is None:
                _kill(process)
                await in_thread(process.wait)

    def maybe(self, *arguments: str) -> str | None:
        """A call that gives None where git says no."""
        try:
            return self(*arguments)
        except GitError:
            return None

    def query(
        self, *arguments: str, input: str = "", seconds: float = _QUERY_SECONDS
    ) -> str | None:
        """For a guard: what a command that only reads prints, or None if it fails.

        It fetches nothing, and is not a program that the project put on the PATH.

        Raises:
            GitTooSlow: It took more than `seconds`.
        """
        program = shutil.which("git", path=f"{os.defpath}:/usr/local/bin") or "git"
        try:
            process = self._start(arguments, None, program, _READING_ONLY)
            return _output(process, arguments[0], input, seconds)
        except GitTooSlow:
            raise
        except (GitError, OSError, ValueError):
            return None

    def paths(self, command: str, *arguments: str) -> list[str]:
        """The paths that one of the diff commands lists."""
        return self(command, "-z", "--name-only", "--no-renames", *arguments).split("\0")[:-1]

    def _start(
        self,
        arguments: Sequence[str],
        index: Path | None,
        program: str = "git",
        variables: Mapping[str, str] | None = None,
    ) -> subprocess.Popen[bytes]:
        env = {name: value for name, value in os.environ.items() if name not in _PLACES}
        env |= {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **(variables or {})}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        # In a session of its own, it finishes what it began even if we are interrupted or killed.
        return subprocess.Popen(
            [program, *_OPTIONS, *self._options, *arguments],
            cwd=self.folder,
            env=env,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
        )


def _output(
    process: subprocess.Popen[bytes], command: str, input: str, seconds: float | None = None
) -> str:
    with process:
        try:
            output, errors = process.communicate(os.fsencode(input), seconds)
        except subprocess.TimeoutExpired:
            _kill(process)
            raise GitTooSlow(command, f"it took over {seconds:g} seconds") from None
    if process.returncode:
        raise GitError(command, (errors or output).decode(errors="replace"))
    return os.fsdecode(output).removesuffix("\n")


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
