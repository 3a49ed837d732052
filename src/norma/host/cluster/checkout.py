"""A session's clone of a git workspace. Its files are pushed before the journal speaks of them."""

import asyncio
import hashlib
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ...core.failures import Failure, JournalError, SetupError
from ...core.text import one_line
from ...journal.cancels import to_the_end
from ...journal.facts import Fact, Finished, Started
from ...system.threads import in_thread
from ..jobs import Job

_GIT_SECONDS = 600
_OPTIONS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "commit.gpgSign=false")
_AUTHOR = ("user.name=Norma", "user.email=norma@localhost")


def git_url(workspace: str) -> str | None:
    """None for a path."""
    if not re.match(r"[a-z][a-z+]*://|\w[\w.-]*@[\w.-]+:", url := workspace.strip(), re.I):
        return None
    if re.match(r"https?://[^/]*@|[^/]*//[^/]*:[^/]*@", url, re.I):
        raise SetupError("an agent could read the workspace's URL: use a git credential helper")
    return url.rstrip("/")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def branch(session: str) -> str:
    plain = re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,80}", session)
    return f"norma/{session if plain else digest(session)}"


class Checkout:
    def __init__(self, url: str, root: Path, job: Job) -> None:
        self.root, self._url, self._job = root, url, job
        self._branch = branch(job.session)
        self._mutating: set[tuple[str, str]] = set()
        self._turn = asyncio.Lock()

    async def keep(self, session: str, fact: Fact) -> None:
        if isinstance(fact, Started) and fact.mutating:
            self._mutating.add((session, fact.call_id))
        elif isinstance(fact, Finished) and (session, fact.result.call_id) in self._mutating:
            await self.save()

    async def save(self) -> None:
        async with self._turn:
            await to_the_end(in_thread(self._save))

    def clone(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir()
        self._git("clone", "--", self._url, ".")
        if self._git("branch", "--remotes", "--list", f"origin/{self._branch}"):
            self._git("checkout", "-B", self._branch, f"origin/{self._branch}", "--")
        self._last = self._git("rev-parse", "HEAD")
        self._tree = self._git("rev-parse", "HEAD^{tree}")
        shutil.copy(self.root / ".git/index", self._index)
        if self._job.starts > 1:  # After this, the last worker's pushes are not fast-forwards.
            self._push(self._tree, "Take up")

    @property
    def _index(self) -> Path:
        """Its own, so that what the agent stages and commits is left alone."""
        return self.root / ".git/norma-index"

    def _save(self) -> None:
        self._git("add", "--all", GIT_INDEX_FILE=str(self._index))
        if (tree := self._git("write-tree", GIT_INDEX_FILE=str(self._index))) != self._tree:
            self._push(tree, "Work on")

    def _push(self, tree: str, verb: str) -> None:
        message = f"{verb} job {self._job.id}, start {self._job.starts}"
        commit = self._git("commit-tree", tree, "-p", self._last, "-m", message)
        self._git("push", "--", self._url, f"{commit}:refs/heads/{self._branch}")
        self._last, self._tree = commit, tree

    def _git(self, *arguments: str, **variables: str) -> str:
        options = [word for each in (*_OPTIONS, *_AUTHOR) for word in ("-c", each)]
        try:
            return subprocess.run(
                ["git", *options, *arguments],
                cwd=self.root, env=os.environ | {"GIT_TERMINAL_PROMPT": "0"} | variables,
                stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
                timeout=_GIT_SECONDS, check=True,
            ).stdout.strip()  # fmt: skip
        except (OSError, subprocess.SubprocessError) as error:
            said = one_line(str(getattr(error, "stderr", None) or error))
            # What cannot be pushed cannot be recorded, and the job is tried again as in an outage.
            kind = JournalError if arguments[0] == "push" else Failure
            raise kind(f"git {arguments[0]} failed for {self._url}: {said}") from None


@asynccontextmanager
async def checked_out(url: str, folder: Path, job: Job) -> AsyncIterator[Checkout]:
    """At the same path on every worker, unless a paused one on this machine still has that."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in itertools.count():
        root = folder / f"{digest(job.session)}-{number}"
        lock = FileLock(root.with_suffix(".lock"), thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    checkout = Checkout(url, root, job)
    try:
        await to_the_end(in_thread(checkout.clone))
        yield checkout
        await checkout.save()
    finally:
        try:
            await to_the_end(in_thread(shutil.rmtree, root, ignore_errors=True))
        finally:
            lock.release()
