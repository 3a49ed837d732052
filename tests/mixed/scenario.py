"""One seed's story: rounds of steps, each chosen by what the earlier ones left behind.

The seed fixes every choice. How the processes of one round interleave is up to the machine.
"""

import itertools
import json
import random
from collections import Counter
from dataclasses import dataclass, field

from mixed.program import ENV_SECRET

SESSIONS = ("a", "b", "c")
ACCOUNTS = ("team/ana", "team/bo")
JOBS_ACCOUNT = "team/jobs"
STOPS_WITHOUT_A_RUN = ("session_busy", "over_budget", "timeout")
"""A compaction is no run, and a deadline can pass while a locked journal keeps one waiting."""
REFUSALS = ("has no run to resume", "has no session", "calls are waiting")
"""The mistakes that a program can make because it was killed, or raced with another."""


@dataclass
class Task:
    """A run, job or compaction, through all of its resumes. Money is in micro-dollars."""

    account: str
    cap: int | None
    report: dict | None = None
    """Its latest result, unless it may have gone on since."""
    reasons: set = field(default_factory=set)
    """How it has stopped so far."""


class Scenario:
    def __init__(self, seed, folder, provider, workers):
        self.dice, self.folder = random.Random(seed), folder
        self.provider, self.workers = provider, workers
        self.tasks, self.answers, self.done = {}, {}, set()
        self.last = {}
        """By session: how its latest run stopped."""
        self.met = Counter()
        self.caps = {"team": self.dice.choice([400_000, 1_000_000, 4_000_000])}
        for name in (*ACCOUNTS, JOBS_ACCOUNT):
            self.caps[name] = self.dice.choice([200_000, 2_000_000, 2_000_000])
        self.journal = folder / "home/.local/share/norma/journal.db"
        self.common = {
            "folder": str(folder),
            "journal": str(self.journal),
            "url": provider.url,
            "wire": self.dice.choice(["openai-chat", "anthropic"]),
            "max_tokens": self.dice.choice([1024, 1024, None]),
            "has_tool_hooks": self.dice.random() < 0.75,
        }
        self._numbers = itertools.count()

    def set_up(self):
        for name in ("project", "logs", "tmp", self.journal.parent):
            (self.folder / name).mkdir(parents=True)
        for name in ("effects", "charges"):
            (self.folder / name).touch()
        (self.folder / "project/.env").write_text(f"PORT=80\nDB_PASS={ENV_SECRET}\n")
        self.commands(
            *(["budget", "set", name, "--cost", str(cap / 1e6)] for name, cap in self.caps.items())
        )

    def commands(self, *lines):
        """What each of these `norma` commands prints."""
        steps = [self._step("command", arguments=line) for line in lines]
        return [each.printed for each in self.workers.run(steps)]

    def lines(self, file):
        return (self.folder / file).read_text().splitlines()

    def bills(self):
        """By task: what the provider and the vendor have charged."""
        bills = Counter(dict(self.provider.bills))
        for task, micros in map(str.split, self.lines("charges")):
            bills[task] += int(micros)
        return bills

    def play_round(self):
        steps = []
        for session in self.dice.sample(SESSIONS, self.dice.randint(1, 2)):
            steps += self._steps_in(session)
        if self.dice.random() < 0.35:
            steps.append(self._host_step())
        outcomes = self.workers.run([self._perhaps_killed(step) for step in steps])
        for outcome in outcomes:
            self._learn(outcome)
        resumed = Counter(news["task"] for o in outcomes for news in o.told if "cap" in news)
        for task, count in resumed.items():
            if count > 1:  # Either may have had the last word.
                self.tasks[task].report = None

    def _step(self, action, **details):
        return self.common | details | {"action": action, "number": next(self._numbers)}

    def _steps_in(self, session):
        dice, last = self.dice, self.last.get(session)
        if last is None or dice.random() < 0.12:
            steps = [self._start(session)]
        elif last == "needs_approval" and dice.random() < 0.85:
            return [self._step("answer", session=session, allows=dice.random() < 0.7)]
        elif dice.random() < 0.08:
            return [self._step("compact", session=session, **self._new_task(cap=None))]
        elif last == "completed" or (last == "over_budget" and dice.random() < 0.3):
            steps = [self._start(session)]
        else:
            steps = [self._resume(session) for _ in range(dice.choice([1, 1, 1, 2]))]
        if dice.random() < 0.3:
            action = dice.choice(["steer", "cancel"])
            steps.append(self._step(action, session=session, delay=dice.uniform(0, 0.15)))
        return steps

    def _new_task(self, cap, account=None):
        name, account = f"task{len(self.tasks)}", account or self.dice.choice(ACCOUNTS)
        self.tasks[name] = Task(account, cap)
        return {"task": name, "account": account, "cap": cap}

    def _limited_task(self, account=None):
        seconds = self.dice.uniform(0.02, 0.3) if self.dice.random() < 0.1 else None
        return self._new_task(self.dice.randint(40_000, 300_000), account) | {"seconds": seconds}

    def _interference(self):
        kinds = [None, None, "steer", "steer", "follow_up", "cancel", "leave"]
        return {"interference": self.dice.choice(kinds), "at_event": self.dice.randint(1, 40)}

    def _start(self, session):
        has_history = session not in self.last and self.dice.random() < 0.5
        details = self._limited_task() | self._interference()
        return self._step("start", session=session, has_history=has_history, **details)

    def _resume(self, session):
        cap = None
        if self.last[session] == "over_budget" and self.dice.random() < 0.7:
            cap = max(task.cap or 0 for task in self.tasks.values()) + 60_000
        return self._step("resume", session=session, cap=cap, **self._interference())

    def _host_step(self):
        dice, details = self.dice, {"account": JOBS_ACCOUNT}
        if dice.random() < 0.6:
            details = self._limited_task(JOBS_ACCOUNT) | self._interference()
            details |= {"parts": dice.randint(1, 2), "delay": dice.uniform(0, 0.1)}
        return self._step("host", allows=dice.random() < 0.7, **details)

    def _perhaps_killed(self, step):
        ways = [
            {"kill_at_write": self.dice.randint(1, 30)},
            {"kill_at_write": self.dice.randint(30, 150)},
            {"kill_at_second": self.dice.uniform(0.02, 0.25)},
            {"kill_after": "effects"},
            {"kill_after": "charges"},
        ]
        return step | (self.dice.choice(ways) if self.dice.random() < 0.5 else {})

    def _learn(self, outcome):
        step = outcome.step
        self.met.update({"steps": 1, step["action"]: 1, "kills": int(outcome.was_killed)})
        touched = {each["task"] for each in [step, *outcome.told] if "task" in each}
        if step["action"] == "host":
            touched |= {name for name, task in self.tasks.items() if task.account == JOBS_ACCOUNT}
        for name in touched:
            self.tasks[name].report = None
            if outcome.was_killed:
                self.tasks[name].reasons.add("killed")
        if step["action"] in ("start", "resume", "answer"):
            self.last[step["session"]] = "open" if outcome.told or touched else "completed"
        for news in outcome.told:
            self._hear(step, news)

    def _hear(self, step, news):
        if "refused" in news:
            is_expected = news["refused"] in STOPS_WITHOUT_A_RUN
            assert is_expected or any(each in news["why"] for each in REFUSALS), (step, news)
            if "has no run" in news["why"]:
                self.last[step["session"]] = "completed"
        elif "answered" in news:
            self.met["approved" if news["allows"] else "denied"] += 1
            self.answers[news["answered"]] = self.answers.get(news["answered"]) or news["allows"]
        elif "retried" in news:
            self.tasks[news["task"]].reasons.add(news["retried"])
        elif "cap" in news:
            task = self.tasks[news["task"]]
            task.cap = max(task.cap, news["cap"] or 0)
        else:
            task = self.tasks[news["task"]]
            task.report = news
            task.reasons.add(news["reason"])
            self.met[news["reason"]] += 1
            self.done.update(news.get("done", ()))
            if "session" in step:
                self.last[step["session"]] = news["reason"]

    def read_back(self):
        """The figures of `norma cost` by task, and of `norma budget`. It exports every session."""
        cost, budgets, sessions = map(
            json.loads,
            self.commands(
                ["cost", "--by", "model", "--json"],
                ["budget", "list", "--json"],
                ["sessions", "list", "--all", "-n", "0", "--json"],
            ),
        )
        if sessions:
            ids = [each["id"] for each in sessions]
            (export,) = self.commands(["sessions", "export", *ids])
            self.met["compacted"] += export.count('"type":"compacted"')
            self.met["masked"] += export.count("MASKED-DB_PASS")
            self.met["redacted"] += export.count("[pin]")
        return cost["rows"], budgets
