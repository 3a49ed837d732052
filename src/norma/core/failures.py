"""Every way in which a run can end other than `completed`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from datetime import datetime

    from .messages import ToolCall
    from .money import Money
    from .result import Result


class Failure(Exception):
    """A run ended without completing. The message is one line: the cause, then the way out.

    Each kind has a `reason`, which `Result` and the `Done` event also carry, and for which a
    command exits with its own code:

    | Failure | `reason` | Exit code |
    |---|---|---|
    | `SetupError` | `bad_setup` | 2 |
    | `ModelError` | `model_error`, or `image_error` for a refused attachment | 3, 10 |
    | `OverBudget` | `over_budget` | 4 |
    | `PastDeadline` | `timeout` | 5 |
    | `OutOfTurns` | `max_turns` | 6 |
    | `Invalid` | `invalid` | 7 |
    | `Refused` | `refused` | 8 |
    | `Overflow` | `prompt_too_long`, `blocking_limit` | 9 |
    | `NeedsApproval` | `needs_approval` | 11 |
    | `Stuck` | `stuck` | 12 |
    | `Stopped` | `hook_stopped`, `stop_hook_prevented` | 13, 14 |
    | `SessionBusy` | `session_busy` | 15 |
    | `JournalError` | `journal_error` | 16 |
    | `Cancelled` | `aborted_streaming`, `aborted_tools` | 130 |
    | `WrongOwner` | `wrong_owner` | 1 |
    | `Waiting`, `WorkflowChanged` | `waiting`, `workflow_changed` | 1 |
    | `CallFailed`, `OutcomeUnknown` | `call_failed`, `outcome_unknown` | 1 |
    """

    reason = "failed"
    result: Result[Any]
    """What was done and spent. Absent only if the failure came before a run could begin."""

    advice = ""
    """The way out, where that depends on who reports it. It follows the cause in the message."""
    _before_advice = ": "

    def __init__(self, message: str, *, reason: str | None = None) -> None:
        super().__init__(message)
        if reason is not None:
            self.reason = reason

    def __str__(self) -> str:
        return f"{self.cause}{self._before_advice}{self.advice}" if self.advice else self.cause

    @property
    def cause(self) -> str:
        """The message, without `advice`."""
        return str(self.args[0])

    @cause.setter
    def cause(self, cause: str) -> None:
        self.args = (cause,)

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. Where in Norma a run ended says nothing of why."""
        return [f"{type(self).__name__}: {self}"]

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take more than `args`, so pickle must go around their `__init__`.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class SetupError(Failure, ValueError):
    """A limit, rule, model name, tool or other setting cannot be used as given."""

    reason = "bad_setup"


class CannotAttach(SetupError):
    """A file cannot be part of a prompt, for the reason in `why`."""

    def __init__(self, path: object, why: str) -> None:
        super().__init__(f"cannot attach {path}: {why}")
        self.why = why


class AtLimit(Failure):
    """Money, time or turns ran out."""

    def __init__(self, message: str, scope: str = "") -> None:
        super().__init__(message)
        self.scope = scope
        """The name of the budget whose limit it is, if it is a budget's."""


class OverBudget(AtLimit):
    """The worst case of the next ask does not fit under a cost cap. It was not sent.

    `needed` is that worst case, and `left` is what remained of the `limit`.
    """

    reason = "over_budget"

    def __init__(
        self,
        scope: str,
        limit: Money,
        needed: Money,
        left: Money,
        returns_at: datetime | None = None,
        because: str = "",
    ) -> None:
        helps = returns_at is not None and needed <= limit
        wait = f"wait until {returns_at:%Y-%m-%d %H:%M} UTC, or " if helps else ""
        reason = f", because {because}" if because else ""
        super().__init__(
            f"{scope} has {left} left of {limit}, and the next ask could cost {needed}{reason}: "
            f"{wait}raise the cost limit to go on",
            scope,
        )
        self.returns_at = returns_at
        """When a named budget's next period starts."""
        self.limit, self.needed, self.left = limit, needed, left

    def explained(self, because: str) -> OverBudget:
        """The same failure, saying why so much was needed."""
        return OverBudget(self.scope, self.limit, self.needed, self.left, self.returns_at, because)


class PastDeadline(AtLimit):
    """The run was stopped by a limit on time, its own or that of a scope around it."""

    reason = "timeout"


class OutOfTurns(AtLimit):
    """The run needed another turn, and a limit on turns left it none."""

    reason = "max_turns"


class Invalid(Failure):
    """The answer fails its type or its check, or was cut short. `raw` is the text that came."""

    reason = "invalid"

    def __init__(self, message: str, raw: str, *, advice: str = "") -> None:
        super().__init__(message)
        self.raw = raw
        self.advice = advice


class Refused(Failure):
    """The model, or its provider's filter, would not answer."""

    reason = "refused"


Category = Literal[
    "auth",
    "quota",
    "rate_limit",
    "not_found",
    "bad_request",
    "server",
    "overflow",
    "media",
    "dns",
    "tls",
    "refused",
    "unreachable",
    "reset",
    "closed",
    "timeout",
    "cut",
    "malformed",
    "too_large",
    "empty",
    "stall",
    "repetition",
    "reasoning_budget",
    "queue",
]


class ModelError(Failure):
    """The provider could not be reached, reported an error, or sent no usable reply.

    `category` is the kind of trouble, such as "auth", "quota" or "rate_limit", and `status` is the
    HTTP status if there was one.
    """

    reason = "model_error"
    _before_advice = "; "
    should_retry: bool | None = None
    """Whether the server said that another try could help, if it said."""

    def __init__(
        self,
        message: str,
        category: Category,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        body: str = "",
    ) -> None:
        super().__init__(message, reason="image_error" if category == "media" else None)
        self.category = category
        self.status = status
        self.retry_after = retry_after
        self.body = body
        """The start of what the server said."""


class Overflow(ModelError):
    """The conversation does not fit the model's context window.

    An agent first takes the window from the error, or else from the size that was refused, then
    compacts and asks again, up to eight times. If only the reply does not fit, it lowers the output
    limit instead. The message says what fills the window.
    """

    reason = "prompt_too_long"

    def __init__(
        self, message: str, *, window: int | None = None, input: int | None = None, **details: Any
    ) -> None:
        super().__init__(message, "overflow", **details)
        self.window = window
        """The window in tokens, if the server named it."""
        self.input = input
        """The size of the prompt in tokens, if the server named it."""


class NeedsApproval(Failure):
    """The run is paused until someone approves or denies `calls`."""

    reason = "needs_approval"

    is_question = False
    """Whether the first call waits for a reply in words, and not for a yes or a no."""
    to_allow = ""
    """How such a call could run without a pause."""
    until: float | None = None
    """When another part of the same workflow is due, in seconds since the epoch."""

    def __init__(self, message: str, calls: Sequence[ToolCall]) -> None:
        super().__init__(message)
        self.calls = list(calls)

    def advise(self, steps: str) -> None:
        """Say how its first call is answered, in the terms of whoever is reporting it."""
        self.advice = f"{self.to_allow}; or call {steps}" if self.to_allow else f"call {steps}"


class Waiting(Failure):
    """A workflow can go no further until a time comes, or an event is sent. Run it again then."""

    reason = "waiting"

    def __init__(self, message: str, until: float | None = None) -> None:
        super().__init__(message)
        self.until = until
        """When it is next due, in seconds since the epoch. None if it waits only for events."""


class Cancelled(Failure):
    """The run was cancelled.

    Its reason is `aborted_streaming` or `aborted_tools`, by what was under way.
    """

    reason = "aborted_streaming"


class Stopped(Failure):
    """A hook ended the run, or the model gave up on what a `Stop` hook or `Verify` asked for.

    Its reason is `hook_stopped` or `stop_hook_prevented`.
    """

    reason = "hook_stopped"


class Stuck(Failure):
    """The model kept making the same failing call, although it was warned."""

    reason = "stuck"


class SessionBusy(Failure):
    """Another run is writing to this session."""

    reason = "session_busy"


class WrongOwner(Failure):
    """The session belongs to another owner, or to none, so this handle may not use it."""

    reason = "wrong_owner"


class JournalError(Failure):
    """The journal cannot be read or written, so nothing further is sent or run.

    The disk may be full, or an entry missing or unreadable. A damaged session leaves the others
    usable, and can be deleted. It is also raised once a SQLite journal, or its `-wal` or `-shm`
    file, is deleted or has another moved into its place. Bytes that are written into the file
    itself, as by `cp`, go unnoticed.

    A locked file is waited for, for up to 30 seconds, without holding up the event loop. Past a
    run's time limit the wait is 0.25 seconds, or 0.5 on PostgreSQL. The run then raises
    `PastDeadline`, and what it could not record counts as after a crash.
    """

    reason = "journal_error"


class ToolError(Exception):
    """Raised by a tool to tell the model what went wrong, and how to succeed. The run goes on."""
