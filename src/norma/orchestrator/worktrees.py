"""The worktrees in which agents work. Everything here blocks."""

import glob
import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.database_files import is_database_file
from ..core.failures import Failure
from ..system.git import Git, GitError
from ..system.paths import remove_tree
from .repository import Repository

BRANCHES = "norma/task/"
OURS = (".norma", ".beads")
LITTER = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "node_modules", ".DS_Store"}
)
"""What running a project leaves behind. New files in these are not work, ignored or not."""

_listing = threading.RLock()
"""Git reads the records of all worktrees while it adds one, and fails on a half-made one."""


class _Status(NamedTuple):
    head: str
    branch: str
    staged: bool
    changed: list[str]
    new: list[str]


def is_inside(path: str, folders: Iterable[str]) -> bool:
    """Whether a path, as git writes it, is one of these folders or lies below one."""
    return any(path == each or path.startswith(f"{each}/") for each in folders)


def records_under(repo: Repository, folder: Path) -> dict[Path, Path]:
    """Git's own folder for each worktree that is below `folder`."""
    found = {}
    with _listing:
        for pointer in repo.store.glob("worktrees/*/gitdir"):
            path = (pointer.parent / os.fsdecode(pointer.read_bytes().strip())).resolve().parent
            if path.is_relative_to(folder):
                found[path] = pointer.parent
    return found


def forget_removed(repo: Repository, folder: Path) -> None:
    """Drop git's records of our removed worktrees. `git worktree prune` would take anyone's.

    The sandbox mounts every worktree's record, so no command may be starting meanwhile.
    """
    with _listing:
        for path, record in records_under(repo, folder).items():
            if not path.exists():
                shutil.rmtree(record)


def checkouts(repo: Repository) -> dict[str, Path]:
    """Where each branch is checked out, read while no other thread is adding a worktree."""
    with _listing:
        return repo.checkouts()


class Worktree:
    """A git worktree that Norma has made. Get one with `add` or `find`."""

    def __init__(self, repo: Repository, path: Path, record: Path, branch: str, head: str) -> None:
        self.repo, self.path, self.branch = repo, path, branch
        self.head = head
        """The last commit that Norma made or found here."""
        # Named outright, so that a changed `.git` file cannot lead git elsewhere.
        self.git = Git(path, [f"--git-dir={record}", f"--work-tree={path}"])
        self._record, self._list = record, path.with_suffix(".json")
        self.copied: list[str] = []
        self.left_out: list[str] = (
            json.loads(self._list.read_bytes()) if self._list.exists() else []
        )
        """What was copied in, or made by set-up. It is never committed."""

    @classmethod
    def add(cls, repo: Repository, path: Path, commit: str, branch: str = "") -> "Worktree":
        """Make a worktree on `branch`, which starts at `commit` if it is new; or on no branch.

        Raises:
            Failure: The branch is checked out elsewhere.
        """
        with _listing:
            tip = branch and repo.tip(branch)
            if tip and (holder := repo.checkouts().get(branch)):
                raise Failure(
                    f"{branch} is checked out in {holder}: save what is there, and leave it"
                )
            start = [branch] if tip else ["-b", branch, commit] if branch else ["--detach", commit]
            repo("worktree", "add", "--quiet", "--no-checkout", str(path), *start)
            tree = cls(repo, path, records_under(repo, path)[path], branch, tip or commit)
        tree.git("reset", "--quiet", "--hard")
        return tree

    @classmethod
    def find(cls, repo: Repository, path: Path, branch: str) -> "Worktree | None":
        """The worktree that an earlier `add` made, or None if it or its branch is gone."""
        record, tip = records_under(repo, path).get(path), repo.tip(branch)
        return cls(repo, path, record, branch, tip) if record and tip and path.is_dir() else None

    def merge(self, commit: str) -> list[str]:
        """Merge a commit into the worktree's branch, and give the files that conflict."""
        try:
            self.git("merge", "--no-edit", "--no-gpg-sign", "--ff", commit)
        except GitError:
            if conflicts := self.git.paths("diff", "--diff-filter=U"):
                return conflicts
            raise
        self.head = self.git("rev-parse", "HEAD")
        return []

    def copy_in(self, patterns: Sequence[str]) -> None:
        """Bring files that git does not track from the user's checkout."""
        root = self.repo.folder
        for source in (found for pattern in patterns for found in root.glob(pattern)):
            name = source.relative_to(root).as_posix()
            target = self.path / name
            if is_inside(name, (".git", *OURS)) or (target.is_file() or target.is_symlink()):
                continue
            if is_database_file(source):
                continue
            if not target.resolve().is_relative_to(self.path):
                raise Failure(f"cannot copy {name}: a link leads it out of the worktree")
            if source.is_dir():
                self.copy_in([f"{glob.escape(name)}/*"])
            else:
                self.copied.append(name)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, target)

    def settle(self) -> None:
        """Take the tree as set-up has left it for the starting point."""
        status = self._status("normal")
        if status.changed:
            self.git("reset", "--quiet", "--hard", self.head)
        made = [path.rstrip("/") for path in status.new]
        self.left_out = list(dict.fromkeys([*self.left_out, *self.copied, *made]))
        self._list.write_text(json.dumps(self.left_out))

    def restore(self) -> list[str]:
        """Undo whatever differs from the last commit, and say what that was."""
        status = self._status()
        moved = self._reclaim(status)
        if moved or status.staged:
            status = self._status()
        if status.changed:
            self.git("reset", "--quiet", "--hard")
        for path in (self.path / name for name in status.new):
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
            else:
                path.unlink(missing_ok=True)
        return [*["HEAD"] * moved, *status.changed, *status.new]

    def checkpoint(self, message: str) -> None:
        """Commit every change on the task's branch, whatever the agent did with git itself."""
        status = self._status()
        if self._reclaim(status) or status.staged:
            status = self._status()
        if nested := [path for path in status.new if path.endswith("/")]:
            raise Failure(f"{nested[0]} is a repository of its own, which cannot be committed")
        if paths := [path for path in status.changed + status.new if not is_inside(path, OURS)]:
            listed = "".join(f"{path}\0" for path in paths)
            self.git(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=listed
            )
            commit = self.git("commit-tree", self._write_tree(), "-p", self.head, input=message)
            self.git("update-ref", f"refs/heads/{self.branch}", commit, self.head)
            self.head = commit

    def _write_tree(self) -> str:
        """Before git saves an index, it reads again each file that is as new as that index.

        A tree needs no file, so it comes from a copy of the index that is dated later.
        """
        copy = shutil.copyfile(self._record / "index", self._record / "norma-index")
        os.utime(copy, (later := time.time() + 2, later))
        return self.git("write-tree", index=copy)

    def unlock(self) -> None:
        """Remove the locks on its index. Only for a worktree whose processes are dead."""
        for name in ("index.lock", "norma-index.lock"):
            (self._record / name).unlink(missing_ok=True)

    def _reclaim(self, status: _Status) -> bool:
        """Put HEAD, the branch and the index back, and keep the files. Says if HEAD had moved."""
        moved = (status.head, status.branch) != (self.head, self.branch)
        if moved:
            self.git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
        if moved or status.staged:
            self.git("reset", "--quiet", self.head)
        return moved

    def _status(self, untracked: str = "all") -> _Status:
        said = self.git(
            "status",
            "--porcelain=v2",
            "-z",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "--ignore-submodules=all",
            f"--untracked-files={untracked}",
        )
        facts, staged, changed, new = {}, False, [], []
        for entry in said.split("\0")[:-1]:
            if entry[0] == "#":
                facts[entry.split()[1]] = entry.split()[2]
            elif entry[0] != "?":
                staged |= entry[2] != "." or entry[3] == "A"
                changed.append(entry.split(" ", 10 if entry[0] == "u" else 8)[-1])
            elif LITTER.isdisjoint(entry[2:].split("/")):
                new += [] if is_inside(entry[2:].rstrip("/"), self.left_out) else [entry[2:]]
        return _Status(facts["branch.oid"], facts["branch.head"], staged, changed, new)


def remove(repo: Repository, paths: Sequence[Path], commit: str) -> None:
    """Delete worktrees' files, and free their branches by leaving their records at `commit`."""
    for path in paths:
        if record := records_under(repo, path).get(path):
            git = Git(repo.folder, [f"--git-dir={record}"])
            git.maybe("update-ref", "--no-deref", "HEAD", commit)
    removers = [subprocess.Popen(["rm", "-rf", path], stderr=subprocess.DEVNULL) for path in paths]
    for path, code in zip(paths, [each.wait() for each in removers], strict=True):
        if code:
            remove_tree(path)
