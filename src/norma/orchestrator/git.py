"""Running git so that neither a hook nor the user's settings change what it does."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..core.failures import Failure, SetupError
from ..core.text import one_line

# A hook may be a file that an agent has just edited, and it would run outside the sandbox.
_SETTINGS = (
    f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false",
    "rerere.enabled=false", "submodule.recurse=false", "merge.autoStash=false", "merge.ff=true",
    "merge.verifySignatures=false", "log.showSignature=false", "core.quotePath=false",
    "checkout.workers=0",
)  # fmt: skip
_OPTIONS = [word for each in _SETTINGS for word in ("-c", each)]
_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


class GitError(Failure):
    pass


class Git:
    """Git in one folder. Each call blocks."""

    def __init__(self, folder: Path, options: Sequence[str] = ()) -> None:
        self.folder, self._options = folder, options

    def __call__(self, *arguments: str, input: str = "", index: Path | None = None) -> str:
        env = {name: value for name, value in os.environ.items() if name not in _PLACES}
        env |= {"GIT_INDEX_FILE": str(index)} if index else {}
        # In a session of its own, it finishes what it began even if we are interrupted or killed.
        done = subprocess.run(
            ["git", *_OPTIONS, *self._options, *arguments],
            cwd=self.folder, env=env | {"LC_ALL": "C"}, input=os.fsencode(input),
            capture_output=True, start_new_session=True,
        )  # fmt: skip
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace")
            raise GitError(f"git {arguments[0]} failed: {one_line(said)}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def maybe(self, *arguments: str) -> str | None:
        """None where git says no."""
        try:
            return self(*arguments)
        except GitError:
            return None

    def paths(self, command: str, *arguments: str) -> list[str]:
        return self(command, "-z", "--name-only", "--no-renames", *arguments).split("\0")[:-1]


class Repository(Git):
    """The user's checkout."""

    def __init__(self, inside: str | Path) -> None:
        try:
            here = Git(Path(inside).expanduser())
            top, store = here("rev-parse", "--show-toplevel", "--git-common-dir").split("\n")
        except (GitError, OSError) as error:
            raise SetupError(f"this needs a git repository, and git on PATH ({error})") from None
        super().__init__(Path(top).resolve())
        self.store = (here.folder / store).resolve()
        """The folder that all of its worktrees share."""

    def branch(self) -> str:
        """The branch that is checked out."""
        if (ref := self.maybe("symbolic-ref", "--quiet", "HEAD")) is None:
            raise SetupError("HEAD is detached: check out the branch that tasks should land on")
        if self.tip(name := ref.removeprefix("refs/heads/")) is None:
            raise SetupError(f"the branch {name} has no commit yet: make a first one")
        return name

    def tip(self, branch: str) -> str | None:
        return self.maybe("rev-parse", "--quiet", "--verify", f"refs/heads/{branch}")

    def holds(self, commit: str, ancestor: str) -> bool:
        return self.maybe("merge-base", "--is-ancestor", ancestor, commit) is not None

    def checkouts(self) -> dict[str, Path]:
        """Where each branch is checked out."""
        found, folder = {}, self.folder
        for line in self("worktree", "list", "--porcelain").split("\n"):
            if line.startswith("worktree "):
                folder = Path(line.removeprefix("worktree "))
            elif line.startswith("branch refs/heads/"):
                found[line.removeprefix("branch refs/heads/")] = folder
        return found
