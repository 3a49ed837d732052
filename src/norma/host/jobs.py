"""What a job is, and how it moves from one status to the next."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal, Protocol

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ..core.failures import Cancelled, Failure, NeedsApproval, SessionBusy, SetupError, Waiting
from ..core.limits import Account, Limits
from ..core.money import Money
from ..core.text import clean, keep_ends, one_line
from .places import digest

JobStatus = Literal["queued", "running", "waiting", "done", "blocked", "failed", "cancelled"]
UNFINISHED: tuple[JobStatus, ...] = ("queued", "running", "waiting")
Who = Literal["person", "agent", "failure"]

MAX_STEPS = 1000
MAX_WORK_BYTES = 4 << 20
MAX_STEERING_BYTES = 1 << 20
"""Both as JSON. With them, a job and its answer fit in one frame on the host's socket."""
MAX_CRASHES = 5
MAX_DEPTH = 8
"""How long a chain of jobs that queued one another may be."""
MAX_OFFSPRING = 50
"""How many jobs one run or job may give rise to, at all depths together."""

_BUSY_DELAY = 0.5
_LONGEST_BACKOFF = 60
_HOPELESS = ("over_budget", "timeout", "max_turns", "bad_setup")
"""A restart would meet the same limit."""


class JobStep(Struct, frozen=True, omit_defaults=True):
    """One prompt of a job. Each step is worked as a run of its own."""

    prompt: str
    path: str = ""
    """The file that it is about."""


class Goal(Struct, frozen=True, omit_defaults=True):
    """What makes a job repeat, for at most `rounds` rounds, until its objective is met.

    It is met once the `verify` commands pass, which run in the sandbox after each round. With none,
    or with `validate`, a validator must agree: a read-only run in a fresh session, on the job's
    budget.

    A goal fails at its budget, after its rounds, or after three rounds with no new calls. It fails
    at once if the program of a command cannot be run. It is `blocked` if the model calls
    `ReportBlocked`. Steer and retry it, and it goes on from that round.
    """

    verify: tuple[str, ...] = ()
    validate: bool = False
    rounds: Annotated[int, Meta(ge=1)] = 100


class Work(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a job was asked to do, and how."""

    steps: Annotated[tuple[JobStep, ...], Meta(min_length=1, max_length=MAX_STEPS)]
    session: Annotated[str, Meta(max_length=200)] = ""
    """Jobs that name the same one run in order. Without it, the job has a session to itself."""
    workspace: str = ""
    """A folder or a git URL, if not the host's own. Each has its own sessions."""
    title: str = ""
    """What lists call it."""
    goal: Goal | None = None
    """Makes it repeat until its prompt is met."""
    feedforward: str = ""
    """Context for its own runs, which later runs in the session do not see."""
    limits: Limits = Limits()
    """Money and time are for the whole job, and turns for each of its runs."""
    model: str = ""
    """Another model. With the host's provider it keeps all settings but the price and window."""
    read_only: bool = False
    """Whether it may change nothing."""
    deny: Annotated[tuple[str, ...], Meta(max_length=1000)] = ()
    """Rules on top of the host's."""
    delay: Annotated[float, Meta(ge=0, le=1e9)] = 0
    """Seconds before it may start."""
    restarts: Annotated[int, Meta(ge=0)] = 0
    """Retries after a failure, with growing pauses. A spent limit of its own is not retried."""
    on_failure: Literal["pause", "continue", "stop"] = "pause"
    """Pause the queue, go on, or make dead letters of the rest of the session's jobs."""
    when_full: Literal["refuse", "wait", "drop_oldest", "drop_newest"] = "refuse"
    """What happens if 100 jobs are queued for its session. "wait" also waits out a full queue."""
    origin: str = ""
    """For what an agent queued: the run or job that a person began, and that led to this."""
    depth: int = 0
    """0 for a person's."""
    workflow: str = ""
    """The name of the workflow that works it, in place of the host's guest."""
    arguments: tuple[tuple[str, str], ...] = ()
    """That workflow's, as they are stored."""


class JobProgress(Struct, frozen=True, omit_defaults=True):
    """What the worker has to remember. The rest is in the journal."""

    steps: int = 0
    """The steps, or a goal's rounds, that are over."""
    runs: int = 0
    text: str = ""
    """The latest answer."""
    spent: int | None = 0
    """Micro-dollars, by the runs that are over. None if a price was unknown."""
    spending: int | None = 0
    """The same, by a run that stopped short and can be resumed."""
    spent_up_to: int = 0
    """The part of `spent` that is only a worst case."""
    spending_up_to: int | None = None
    """That of `spending`. None until its worker has taken stock: only the journal knows then."""
    seen_post: int = 0
    """The id of the last note that was in its session's inbox when its run was resumed."""
    seconds: float = 0
    heard: int = 0
    """How much of the steering has reached the model."""
    told: int = 0
    """The last retry that the model was told of."""
    judging: bool = False
    """Whether a goal's round has been worked, and not yet judged."""
    lacking: str = ""
    """Why the goal was not met."""
    need: str = ""
    """What the model said that it cannot go on without."""
    actions: str = ""
    """A digest of the last round's calls."""
    stalls: int = 0


class Shortfall(Struct, frozen=True, array_like=True):
    """A named budget, and the micro-dollars that it must have left for a job to go on."""

    budget: Account
    needs: int


class Wait(Struct, frozen=True, array_like=True, gc=False):
    """All that is needed to tell whether a waiting job can go on."""

    job: str
    starts: int
    session: str
    for_approval: bool
    until: float
    """In seconds since the epoch, or 0."""
    seen_post: int
    money: Shortfall | None


class Job(Struct, frozen=True, omit_defaults=True):
    """A piece of queued work, as it stood when it was read from the queue."""

    id: str
    work: Work
    created: float
    status: JobStatus = "queued"
    """A job is `waiting` for an approval, for money, or for a workflow's time or event.

    It then holds no worker, and holds back only its own session. A `blocked` goal needs something
    from a person. A `failed` job is kept until it is retried or deleted. One that is `done` or
    `cancelled` is forgotten after 30 days, and its session stays.
    """
    reason: str = ""
    """That of the `Failure` which last stopped it, or "crashed" if five hosts died under it."""
    error: str = ""
    """Why it stopped, in words."""
    progress: JobProgress = JobProgress()
    steering: tuple[str, ...] = ()
    due: float = 0
    ended: float = 0
    starts: int = 0
    retries: int = 0
    crashes: int = 0
    stopping: bool = False
    waits_in: str = ""
    """The journal's id of the session that it waits in: its own, or its validator's."""
    shortfall: Shortfall | None = None
    """The money that it waits for."""

    @property
    def session(self) -> str:
        """The name of its session: the one that was asked for, or else one of its own."""
        return self.work.session or f"job-{self.id}"

    def run_label(self, number: int) -> str:
        """What its run of this number, from one, is recorded under."""
        return f"{self.id}-{number}"

    def judge_session(self, round: int) -> str:
        """The name of the session in which a validator judges that round of a goal."""
        return f"job-{self.id}-judge-{round}"

    @property
    def mailbox(self) -> str:
        """Its session and workspace as one key. Jobs with the same one run in order."""
        if not self.work.workspace:
            return self.session
        return f"{self.session}@{digest(self.work.workspace)}"

    @property
    def title(self) -> str:
        """Its given title, or else its first prompt, as one short line."""
        return one_line(self.work.title or self.work.steps[0].prompt, 60)

    @property
    def text(self) -> str:
        """The latest answer of its runs."""
        return self.progress.text

    @property
    def cost(self) -> Money:
        """What its runs have spent, including one that stopped short."""
        return Money(self.progress.spent) + Money(self.progress.spending)

    @property
    def up_to(self) -> int:
        """The micro-dollars of `cost` that are only a worst case."""
        return self.progress.spent_up_to + (self.progress.spending_up_to or 0)

    @property
    def wait(self) -> Wait:
        """What it waits for, while its status is `waiting`."""
        return Wait(
            job=self.id,
            starts=self.starts,
            session=self.waits_in,
            for_approval=self.reason == NeedsApproval.reason,
            until=self.due,
            seen_post=self.progress.seen_post,
            money=self.shortfall,
        )

    @property
    def is_under_way(self) -> bool:
        """Whether it runs, or will without a person's help."""
        if self.status == "waiting":
            return self.reason == Waiting.reason
        return self.status in UNFINISHED

    @property
    def unheard(self) -> tuple[str, ...]:
        """Steering that the model is not known to have had. A retry passes it on."""
        return self.steering[self.progress.heard :]


class Pause(Struct, frozen=True):
    """Who has stopped a queue from starting jobs, and why."""

    by: Who
    why: str = ""


class Blocked(Failure):
    """A goal cannot be met without something that only a person can give."""

    reason = "blocked"


class WaitsForMoney(Waiting):
    """A named budget has stopped a job, which goes on once that has `shortfall.needs` left."""

    reason = "over_budget"

    def __init__(self, message: str, shortfall: Shortfall) -> None:
        super().__init__(message)
        self.shortfall = shortfall


class MailboxFull(Failure):
    """A session's mailbox, or the whole queue, has no room."""

    reason = "mailbox_full"


class Ticket(Protocol):
    """A worker's hold on the job that it was given."""

    @property
    def job(self) -> Job:
        """The job as it stands now."""

    async def save(self, progress: JobProgress) -> None:
        """Store the job's progress. Whoever takes the job up again starts from this."""

    async def steered(self) -> None:
        """Wait until the job may have more steering."""


Worker = Callable[[Ticket], Awaitable[None]]
"""Works a job to its end, or raises. It may be cancelled, and given the same job again."""


def make_work(prompts: Sequence[str], paths: Sequence[str], options: dict[str, Any]) -> Work:
    """A step for each prompt and path. Sizes are checked first, as the two multiply."""
    paths = list(dict.fromkeys(map(str, paths))) or [""]
    count = len(prompts) * len(paths)
    if count > MAX_STEPS:
        raise SetupError(f"a job has at most {MAX_STEPS:,} steps, not {count:,}: split it")
    if not all(isinstance(each, str) for each in prompts):
        raise SetupError("a job's prompt is text, or a list of texts")
    pairs = [(each, path) for path in paths for each in prompts]
    _check_size(len(paths) * sum(map(len, prompts)))
    _check_size(sum(len(each) for each in (*paths, *options.values()) if isinstance(each, str)))
    _check_size(sum(each.count("{path}") * len(path) for each, path in pairs))
    steps = [
        {"prompt": each.replace("{path}", path) if path else each, "path": path}
        for each, path in pairs
    ]
    try:
        work = msgspec.convert(as_json(options | {"steps": steps}), Work)
    except (msgspec.ValidationError, TypeError) as error:
        raise SetupError(f"this job cannot be queued: {error}") from None
    commands = work.goal.verify if work.goal else ()
    if not all(text.strip() for text in (*commands, *(step.prompt for step in work.steps))):
        raise SetupError("this job cannot be queued: a prompt or a verify command is empty")
    if work.goal and len(work.steps) > 1:
        raise SetupError("a goal has one objective: give one prompt, and at most one path")
    _check_size(len(msgspec.json.encode(work)))
    return work


def as_json(value: Any) -> Any:
    """With U+FFFD for what is not Unicode, such as a stray byte on the command line."""
    return json.loads(clean(json.dumps(msgspec.to_builtins(value), ensure_ascii=False)))


def _check_size(size: int) -> None:
    if size > MAX_WORK_BYTES:
        most = f"{MAX_WORK_BYTES >> 20} MiB"
        raise SetupError(f"a job has at most {most} of text: put the rest in a file, and name that")


def steered(job: Job, text: str) -> Job:
    """The job with one more piece of steering.

    Raises:
        SetupError: The job is done, or the text is empty or takes its steering over the limit.
    """
    if not text.strip():
        raise SetupError("the steering is empty: say what the job should do otherwise")
    if job.status == "done":
        raise SetupError(f"job {job.id} is done: queue another in session {job.session!r}")
    steering = (*job.steering, clean(text[:MAX_STEERING_BYTES]))
    if len(msgspec.json.encode(steering)) > MAX_STEERING_BYTES:
        most = f"{MAX_STEERING_BYTES >> 20} MiB"
        raise SetupError(f"a job takes at most {most} of steering in all: name a file instead")
    return replace(job, steering=steering)


def cancelled(job: Job, now: float) -> Job:
    """The job after a cancel. One that runs is only marked, for its worker to stop."""
    if job.status == "running":
        return replace(job, stopping=True)
    return ended(job, Cancelled(""), now) if job.status in UNFINISHED else job


def crashed(job: Job, now: float) -> Job:
    """The job after its worker was lost."""
    progress = replace(job.progress, spending_up_to=None)
    job = replace(job, status="queued", crashes=job.crashes + 1, progress=progress)
    if job.stopping:
        return cancelled(job, now)
    if job.crashes < MAX_CRASHES:
        return job
    why = f"its host died {job.crashes} times while it ran: see whether it is the cause"
    return stopped(job, "failed", "crashed", why, now)


def ended(job: Job, error: BaseException | None, now: float) -> Job:
    """The job after its worker has returned, or has raised `error`."""
    if error is None:
        return replace(job, status="done", reason="", error="", ended=now, stopping=False)
    if job.stopping or isinstance(error, Cancelled):
        return stopped(job, "cancelled", "cancelled", "it was cancelled", now)
    if not isinstance(error, Exception):  # Its host is closing.
        return replace(job, status="queued")
    if isinstance(error, SessionBusy):
        return replace(job, status="queued", due=now + _BUSY_DELAY)
    if isinstance(error, NeedsApproval | Waiting):
        return _waiting(job, error)
    if isinstance(error, Blocked):
        return stopped(job, "blocked", error.reason, str(error), now)
    failure = error if isinstance(error, Failure) else Failure(f"{type(error).__name__}: {error}")
    job = stopped(job, "failed", failure.reason, str(failure), now)
    if job.retries < job.work.restarts and job.reason not in _HOPELESS:
        backoff = min(0.1 * 4 ** min(job.retries, 9), _LONGEST_BACKOFF)
        return replace(retried(job), due=now + backoff)
    return job


def _waiting(job: Job, error: NeedsApproval | Waiting) -> Job:
    said = one_line(clean(str(error)), 1000)
    until = error.until
    if isinstance(error, NeedsApproval) and error.calls:
        said = f"it waits for approval of {', '.join(call.name for call in error.calls)}"
    return replace(
        job,
        status="waiting",
        reason=error.reason,
        error=said,
        due=0 if until is None else max(until, 1),
        waits_in=error.result.session_id if hasattr(error, "result") else "",
        shortfall=error.shortfall if isinstance(error, WaitsForMoney) else None,
    )


def stopped(job: Job, status: JobStatus, reason: str, error: str, now: float) -> Job:
    """The job as ended short, with this status and with its error cut to one line."""
    error = one_line(keep_ends(clean(error), 950), 1000)  # A check says last what failed.
    return replace(job, status=status, reason=reason, error=error, ended=now, stopping=False)


def retried(job: Job, limits: Limits | None = None) -> Job:
    """The job queued again, with `limits` over its own. Going on from a wait counts as no retry.

    Raises:
        SetupError: It is queued, running or done.
    """
    if job.status in ("queued", "running", "done"):
        raise SetupError(f"job {job.id} is {job.status}: only one that stopped short is retried")
    work = replace(job.work, limits=(limits or Limits()).over(job.work.limits))
    retries = job.retries if job.status == "waiting" else job.retries + 1
    return replace(job, work=work, status="queued", retries=retries, due=0, ended=0, crashes=0)
