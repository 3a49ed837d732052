"""A real repository, the command line, and a loopback model that plays every role."""

import contextlib
import io
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import yaml
from provider import Reply

from norma.cli.main import main
from norma.config import trust_folder

NORMA = [sys.executable, "-m", "norma"]
ACTOR = [sys.executable, "-S", str(Path(__file__).with_name("actor.py"))]
ROLES = ("plan", "do", "check", "act")


class Ran(NamedTuple):
    code: int
    out: str
    err: str


def texts(body):
    for message in body["messages"]:
        content = message.get("content") or ""
        yield content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def write(name, content="new\n"):
    return Reply(calls=[("Write", {"file_path": name, "content": content})])


def calls(*pairs):
    return Reply(calls=list(pairs))


def honest(role, given):
    """What a role answers when it has nothing special to say."""
    mine = given[f"{role}_input"]
    if role == "check":
        results = [{"ac_id": each["id"], "result": "pass"} for each in mine["acceptance_criteria"]]
        return {"acceptance_results": results, "verdict": "pass"}
    if role == "act":
        return {"decision": "close" if mine["verdict"] == "pass" else "continue"}
    return {"do_steps": [{"id": "1", "text": "Do it."}]} if role == "plan" else {}


class Team:
    """`on[role]` takes the step's input, and gives the replies that come before the honest answer.

    A dict among them is the answer instead. Unless told otherwise, `do` makes the file that the
    title's last word names.
    """

    def __init__(self):
        self.on = {"do": lambda given: [write(given["task"]["title"].split()[-1])]}
        self.inputs = []
        self.delay = 0
        self._steps = {}

    def seen(self, role):
        return [given for given in self.inputs if given["step"]["name"] == role]

    def __call__(self, body):
        said = "\n".join(texts(body))
        if not (start := re.search(r'\{\s*"run": \{', said)) or "title generator" in said:
            return "A title"
        given, _ = json.JSONDecoder().raw_decode(said, start.start())
        role, key = given["step"]["name"], (given["run"]["id"], given["step"]["index"])
        if key not in self._steps:
            self.inputs.append(given)
            self._steps[key] = [
                *(self.on.get(role, lambda _: ())(given) or ()),
                honest(role, given),
            ]
        steps = self._steps[key]
        step = steps.pop(0) if steps[1:] else steps[0]
        step = step() or honest(role, given) if callable(step) else step
        step = Reply(json.dumps(step)) if isinstance(step, dict) else step
        if isinstance(step, Reply):
            step.delay += self.delay
        return step


class Yard:
    def __init__(self, root, provider):
        self.root, self.provider, self.team = root, provider, Team()
        provider.answer = self.team
        root.mkdir()
        self.git("init", "-q", "-b", "main")
        self.git("config", "user.name", "Tester")
        self.git("config", "user.email", "tester@example.com")
        self.commit({"README": "one\ntwo\n", ".gitignore": ".norma/\n*.secret\n"})
        self.configure()

    def git(self, *arguments, check=True):
        done = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def put(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files, message="Change"):
        self.put(files)
        self.git("add", "--", *files)
        self.git("commit", "-qm", message, "--", *files)

    def configure(self, budgets=(), pdca=(), providers=(), **more):
        config = {
            "model": "openai-chat:test",
            "base_url": f"{self.provider.url}/v1",
            "price": {"input": 3, "output": 15},
            "window": 200_000,
            "runtime": {"providers": dict(providers)},
            "cli": {
                "pdca": {"ask_every_role": True} | dict(pdca),
                "budgets": {"max_iterations": 1, "max_attempts": 1, "retry_after": 0}
                | dict(budgets),
            },
        }
        self.put({".norma/config.yaml": yaml.safe_dump(config | more)})
        trust_folder(self.root)

    def norma(self, *arguments):
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        usual, sys.argv = sys.argv, ["norma", *arguments]
        try:
            with (
                contextlib.chdir(self.root),
                contextlib.redirect_stdout(out),
                contextlib.redirect_stderr(err),
            ):
                main()
        except SystemExit as exit:
            return Ran(exit.code, *(each.buffer.getvalue().decode() for each in (out, err)))
        finally:
            sys.argv = usual

    def ok(self, *arguments):
        ran = self.norma(*arguments)
        assert ran.code == 0, ran
        return ran.out.strip()

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        return subprocess.Popen([*NORMA, *arguments], cwd=self.root, **options)

    def add(self, name="a.txt", *flags, verify=None):
        description = (
            f"Objective: add it\nArtifact: {name}\nVerify:\n- {verify or f'test -f {name}'}"
        )
        return self.ok("tasks", "add", f"Add {name}", "--description", description, *flags)

    def task(self, id):
        return json.loads(self.ok("tasks", "show", id, "--json"))

    def tasks(self):
        return json.loads(self.ok("tasks", "list", "--all", "--json"))

    def runs(self):
        return json.loads(self.ok("runs", "list", "--json"))

    def landed(self):
        """The subjects of Norma's commits on the base, oldest first."""
        return self.git("log", "--reverse", "--grep=^task_id:", "--format=%s", "main").splitlines()

    def make_a_mess(self):
        """Leave every kind of unsaved work, and return a function that checks it is all there."""
        self.commit({"staged": "1\n", "both": "1\n", "deleted": "1\n", "stashed": "1\n"})
        self.put({"stashed": "2\n"})
        self.git("stash", "-q")
        self.put({"staged": "2\n", "both": "2\n", "added": "2\n"})
        self.git("add", "staged", "both", "added")
        self.put({"both": "3\r\n", "untracked": "\ufeff4", "my.secret": "5"})
        (self.root / "deleted").unlink()

        def state():
            names = "staged", "both", "added", "untracked", "my.secret"
            views = "status --short", "diff", "diff --cached", "stash list"
            return [(self.root / n).read_bytes() for n in names], [
                self.git(*v.split()) for v in views
            ]

        before = state()
        return lambda: state() == before

    def is_tidy(self):
        worktrees = self.git("worktree", "list").splitlines()
        return len(worktrees) == 1 and not list(self.root.glob(".norma/runs/*/[wm]*/"))


def actor(*behaviour, **more):
    """A provider that is the ACP agent in actor.py."""
    return {"type": "generic_acp", "generic_acp": {"cmd": [*ACTOR, *behaviour]}, **more}
