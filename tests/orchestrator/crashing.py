"""Killing a run at a chosen moment, and what must hold after the next."""

import os
import shutil
import signal
import threading

from orchestrator.yard import write
from provider import Reply

IN_GIT = {
    "adding the worktree": ("worktree add *workspace", "after"),
    "committing the work": ("update-index", "after"),
    "checking the merge": ("worktree add *merged-1", "after"),
    "before the base moves": ("merge *--ff-only", "before"),
    "after the base moves": ("merge *--ff-only", "after"),
    "clearing up": ("update-ref --no-deref HEAD BASE", "after"),
}
MOMENTS = ["plan", "do", "check", "act", *IN_GIT]


def crash_and_rerun(yard, moment, scratch, number=signal.SIGKILL):
    intact, id = yard.make_a_mess(), yard.add()
    theirs = yard.add("theirs")
    yard.ok("tasks", "assign", theirs, "ann")
    start_by_hand(yard, theirs)
    usual = dict(yard.team.on)
    if moment in IN_GIT:
        code = _die_in_git(yard, id, *IN_GIT[moment], scratch)
    else:
        code = _die_in_role(yard, id, moment, number)
    assert code == (-number if number == signal.SIGKILL else 130)
    assert intact()

    wrote = moment not in ("plan", "adding the worktree")
    yard.team.on = {} if wrote else usual  # So the file can land only if it was saved.
    yard.ok("loop", "--until-idle")

    assert yard.landed() == ["feat: Add a.txt"] and (yard.root / "a.txt").read_text() == "new\n"
    assert (yard.task(id)["status"], yard.task(id)["labels"]) == ("closed", [])
    assert yard.task(theirs)["status"] == "in_progress"
    had_landed = moment in ("after the base moves", "clearing up")
    statuses = [run["status"] for run in yard.runs()]
    assert statuses == (["passed"] if had_landed else ["passed", "stopped"])
    assert intact() and yard.is_tidy()
    return theirs


def start_by_hand(yard, id):
    from norma.orchestrator.backlog import open_backlog

    backlog = open_backlog(yard.root)
    backlog.update(id, status="in_progress")
    backlog.release()


def _die_in_role(yard, id, role, number):
    reached = threading.Event()

    def hang():
        reached.set()
        return Reply("Thinking", then="hang")

    yard.team.on[role] = lambda _: [*[write("a.txt")] * (role == "do"), hang]
    with yard.start("run", id) as child:
        assert reached.wait(50)
        assert "another norma command is working" in yard.norma("prune").err
        child.send_signal(number)
        child.communicate()
    return child.returncode


def _die_in_git(yard, id, pattern, when, scratch):
    """A stand-in for git, first on PATH, kills its caller at that command."""
    pattern = pattern.replace("BASE", yard.git("rev-parse", "HEAD")).replace(" ", "\\ ")
    real = shutil.which("git")
    first = f'{real} "$@"' if when == "after" else ":"
    killing = f'case "$*" in *{pattern}*) {first}; kill -9 $PPID; exit;; esac'
    (shim := scratch / "git").write_text(f'#!/bin/sh\n{killing}\nexec {real} "$@"\n')
    shim.chmod(0o755)
    with yard.start(
        "run", id, env=os.environ | {"PATH": f"{scratch}:{os.environ['PATH']}"}
    ) as child:
        child.communicate()
    return child.returncode
