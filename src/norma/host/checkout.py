"""A session's clone of a git workspace, and pushing its files to the session's branch."""

import asyncio
import itertools
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..core.failures import Failure, JournalError, SetupError
from ..core.text import one_line
from ..journal.cancels import to_the_end
from ..journal.facts import Fact, Finished, Started
from ..system.deadlines import current_deadline
from ..system.git import Git, GitError
from ..system.paths import Paths, private_dir, remove_tree
from ..system.threads import in_thread
from .jobs import Job
from .places import digest

_GIT_SECONDS = 600
_SETTINGS = ("commit.gpgSign=false", "user.name=Norma", "user.email=norma@localhost")
_OPTIONS = [word for each in _SETTINGS for word in ("-c", each)]
_LAST = "refs/norma/last"
OUTAGE_SECONDS = 900
"""For how long a remote that has answered before is tried again."""
_UNKNOWN_REMOTE_SECONDS = 30
"""The same for one that has not, and whose address may be wrong."""
_LONGEST_PAUSE = 5
_NO_CONNECTION = re.compile(
    r"resolve host|connect to|connection (refused|reset|closed)|timed out|error: (429|5\d\d)", re.I
)
_DECLINED = re.compile(r"\[remote rejected\].*declined")

_reached: set[str] = set()
"""The remotes that have answered this process."""
_log = logging.getLogger("norma")


class PushDeclined(JournalError):
    """A hook or a rule of the remote has refused a push, and would refuse the next."""


async def check_remote(url: str, folder: Path) -> None:
    """Raise `SetupError` unless git can read the repository, from `folder`."""
    try:
        await Git(folder).run("ls-remote", "--", url, "HEAD", seconds=_UNKNOWN_REMOTE_SECONDS)
    except (GitError, OSError) as error:
        raise SetupError(f"cannot use the workspace {url}: {error}") from None
    _reached.add(url)


def branch(session: str) -> str:
    """The git branch of a session's files. A name that git might refuse becomes a digest."""
    plain = re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,80}", session)
    return f"norma/{session if plain else digest(session)}"


class Checkout:
    """One job's clone of a git workspace.

    Args:
        url: The repository to clone and to push to.
        root: The folder of the clone.
        job: Its session names the branch. If it is read-only, nothing is pushed.
    """

    def __init__(self, url: str, root: Path, job: Job) -> None:
        self.root = root
        self._url = url
        self._job = job
        self._branch = branch(job.session)
        self._index = root.with_suffix(".index")
        """Its own, out of the agent's reach. It exists only while the clone is whole."""
        self._unpushed = False
        self._mutating: set[tuple[str, str]] = set()
        self._turn = asyncio.Lock()
        self._task = asyncio.current_task()

    async def open(self, shared: bool) -> None:
        """Clone the repository, or go on in a whole clone that an earlier start left.

        Args:
            shared: Whether other workers may have had the job. It is then always cloned anew.

        Raises:
            Failure: Git failed, or the repository is empty.
        """
        if shared or not (self._index.exists() and self.root.exists()):
            await self._clone()
        else:
            self._unpushed = True
        self._last = await self._git("rev-parse", _LAST)
        self._tree = await self._git("rev-parse", f"{_LAST}^{{tree}}")
        if shared and self._job.crashes:  # The lost worker's pushes are then not fast-forwards.
            await to_the_end(self._save("Take up", always=True))

    async def _clone(self) -> None:
        async def clone() -> None:
            await in_thread(_remove, self.root)
            self.root.mkdir()
            await self._git("clone", "--origin=origin", "--", self._url, ".")

        await self._through_outage(clone)
        branches = (await self._git("branch", "--remotes", "--no-color")).split()
        if not branches:
            raise Failure(f"the repository {self._url} is empty: push a first commit to it")
        if f"origin/{self._branch}" in branches:
            await self._git("checkout", "-B", self._branch, f"origin/{self._branch}", "--")
        await self._git("update-ref", _LAST, "HEAD")
        await self._git("read-tree", f"--index-output={self._index}", "--reset", "HEAD")

    async def keep(self, session: str, fact: Fact) -> None:
        """Push a call's files before the journal says that it has finished."""
        if isinstance(fact, Started) and fact.mutating:
            self._mutating.add((session, fact.call_id))
        elif isinstance(fact, Finished) and (session, fact.result.call_id) in self._mutating:
            await self.save()

    async def save(self) -> None:
        """Commit whatever has changed, and push it to the session's branch.

        Raises:
            JournalError: The push failed.
            Failure: Another git command failed.
        """
        async with self._turn:
            await to_the_end(self._save("Work on"))

    async def _save(self, verb: str, always: bool = False) -> None:
        if self._job.work.read_only:
            return
        tree = await self._stage()
        if tree != self._tree or always:
            message = f"{verb} job {self._job.id}, start {self._job.starts}"
            self._last = await self._git("commit-tree", tree, "-p", self._last, "-m", message)
            self._tree = tree
            self._unpushed = True
            await self._git("update-ref", _LAST, self._last)
        if self._unpushed:
            target = f"{self._last}:refs/heads/{self._branch}"
            await self._through_outage(lambda: self._git("push", "--", self._url, target))
            self._unpushed = False

    async def _through_outage(self, reach: Callable[[], Awaitable[object]]) -> None:
        """Try again while the remote is away, unless the job is stopped or out of time."""
        began = time.monotonic()
        for tries in itertools.count():
            try:
                await reach()
            except Failure as error:
                ends = min(began + self._patience(error), current_deadline().at)
                if time.monotonic() >= ends or (self._task and self._task.cancelling()):
                    raise
                if not tries:
                    _log.warning("Job %s waits for its remote: %s", self._job.id, error)
                await asyncio.sleep(min(0.25 * (tries + 1), _LONGEST_PAUSE))
            else:
                _reached.add(self._url)
                return

    def _patience(self, error: Failure) -> float:
        if "rejected]" in str(error):  # It has answered, and said no.
            return 0
        if self._url in _reached or self._job.progress.runs or self._job.progress.spending:
            return OUTAGE_SECONDS
        return _UNKNOWN_REMOTE_SECONDS if _NO_CONNECTION.search(str(error)) else 0

    async def _stage(self) -> str:
        """Git runs outside the sandbox, so it must not enter a repository that the agent made."""
        index = self._index
        listed = await self._git("ls-files", "-z", "-so", "--exclude-standard", index=index)
        inner = [
            entry.partition("\t")[2] or entry
            for entry in listed.split("\0")
            if entry.endswith("/") or entry.startswith("160000 ")
        ]
        left_out = [f":(exclude,literal){name}" for name in inner]
        await self._git("add", "--all", "--", *left_out, index=index)
        return await self._git("write-tree", index=index)

    async def _git(self, *arguments: str, index: Path | None = None) -> str:
        try:
            return await Git(self.root, _OPTIONS).run(*arguments, seconds=_GIT_SECONDS, index=index)
        except GitError as error:
            said = error.said
        except OSError as error:
            said = str(error)
        message = f"git {arguments[0]} failed for {self._url}: {one_line(said)}"
        if arguments[0] != "push":
            raise Failure(message)
        if _DECLINED.search(said):
            raise PushDeclined(message)
        # What cannot be pushed cannot be recorded, and a cluster tries again as in an outage.
        raise JournalError(message)


@asynccontextmanager
async def checked_out(url: str, job: Job, *, shared: bool) -> AsyncIterator[Checkout]:
    """Give a job its clone for a block, and push the files when the block ends.

    A job that is `shared` may go on elsewhere, so its worker must have `keep` called.

    Any other is pushed when it stops. Until then its clone is kept, for the next host to go on in.
    """
    # Not in the data folder, which the sandbox can hide only from a job that is outside it.
    folder = private_dir(Paths("norma").cache / "checkouts") / ("shared" if shared else "own")
    folder.mkdir(exist_ok=True)
    if shared:
        await in_thread(_sweep, folder)
    # The same path on every worker, unless a paused one on this machine still has that.
    for number in itertools.count():
        root = folder / f"{digest(url)}-{digest(job.session)}-{number}"
        if lock := _locked(root):
            break
    checkout = Checkout(url, root, job)
    disposable = shared
    try:
        await checkout.open(shared)
        try:
            yield checkout
        except BaseException:
            disposable = shared or await _rescued(checkout)
            raise
        try:
            await checkout.save()
        except Failure as error:
            if shared:
                raise error from None
            raise Failure(_kept(checkout, error)) from None
        disposable = True
    finally:
        whole = root.with_suffix(".index").exists()
        await to_the_end(in_thread(_release, root, lock, disposable or not whole))


async def _rescued(checkout: Checkout) -> bool:
    try:
        await checkout.save()
    except Failure as error:
        _log.warning("%s", _kept(checkout, error))
        return False
    return True


def _kept(checkout: Checkout, error: Failure) -> str:
    return f"its files are kept in {checkout.root} until a retry can push them: {error}"


def _locked(root: Path) -> FileLock | None:
    lock = FileLock(root.with_suffix(".lock"), thread_local=False)
    with suppress(Timeout):
        lock.acquire(blocking=False)
        return lock
    return None


def _release(root: Path, lock: FileLock, remove: bool) -> None:
    try:
        if remove:
            _remove(root)
        root.with_suffix(".lock").unlink(missing_ok=True)
    finally:
        lock.release()


def _remove(root: Path) -> None:
    for ending in (".index", ".index.lock"):
        root.with_suffix(ending).unlink(missing_ok=True)
    with suppress(OSError):
        remove_tree(root)


def _sweep(folder: Path) -> None:
    """Remove the clones of workers that died."""
    for root in folder.iterdir():
        if not root.suffix and (lock := _locked(root)):
            _release(root, lock, remove=True)
