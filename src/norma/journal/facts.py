"""What the journal records. These structs, as JSON, are the stored format: only add to them."""

from typing import Literal, NamedTuple

from msgspec import field

from ..core.changes import Change
from ..core.limits import Limits
from ..core.messages import Json, Message, ToolCall, ToolResult, Usage, Value

EDITION = 2
"""Of the way in which runs are recorded. `release_0_1.py` reads what the first did otherwise."""


class RunTerms(Value, frozen=True):
    """What else a run was started with, which a resume must not lose."""

    output_type: str = ""
    """Its module and name."""
    has_context: bool = False
    deny: tuple[str, ...] = ()
    """The command line's `--deny` rules and `--verify` commands."""
    verify: tuple[str, ...] = ()
    model: str = ""
    """The name of the model that it was given in place of its agent's."""
    check: str = ""
    """The name of the function that checks its answer."""
    tool_choice: str = ""
    tries: int = 0
    workflow: str = ""
    """Its name, a colon and a digest of its arguments."""


class Began(Value, frozen=True, tag="began"):
    """A run started or was resumed. A new one's prompt follows, once its hooks have passed it."""

    limits: Limits
    outer: Limits
    """What the scopes around it had left. It stands in for them if they are gone at a resume."""
    output: Json | None = None
    """The schema of the answer."""
    resumed: bool = False
    terms: RunTerms | None = None
    label: str = ""
    """From whoever started it, such as a job, which finds its run again by this."""
    edition: int = 1


class Said(Value, frozen=True, tag="said"):
    """A message other than a reply or results: history, a prompt, steering, or a nudge."""

    message: Message
    new_turn: bool = False
    """Whether the ask that follows counts as a turn, although Norma wrote the message."""
    key: str = ""
    """From its sender, who can tell by this that it was heard."""


class Prepared(Value, frozen=True, tag="prepared"):
    """The system prompt and tools of the asks that follow. Recorded when they change."""

    digest: str
    system: str
    tools: tuple[Json, ...]


class BatchTicket(Value, frozen=True):
    """What it takes to find a batch at its provider."""

    label: str
    size: int
    """How many requests it has."""
    at: float
    """When it was about to leave, in seconds since the epoch."""
    id: str | None = None
    """The provider's, once that is known."""


class Batched(Value, frozen=True, tag="batched"):
    """An ask is about to leave in a provider's batch. Recorded again once the batch has an id."""

    ask: str
    number: int
    """Its place among the session's asks. Only the latest one's reply is of use."""
    ticket: BatchTicket


class Asked(Value, frozen=True, tag="asked"):
    """Money is held and a request is about to leave. If never settled, it counts in full."""

    ask: str
    model: str
    held: int | None
    """Micro-dollars; None if the price is unknown."""
    max_tokens: int
    by: str | None = None
    """Set for an ask outside the conversation: what it was for, or the session that made it."""
    nudge: str | None = None
    """What a retry sent after the conversation, which does not keep it."""
    batched: bool = False
    """Whether it goes through a batch API, and so is held and charged at batch prices."""
    step: str = ""
    """The key of the workflow's step that it is for, if that is under a budget of its own."""
    sent: Batched | None = None
    """Its latest `Batched`. Only a state's open asks have this, and so those that are carried."""
    named_hold: str | None = None
    """The id of a batched ask's hold in named budgets, for whichever process collects it."""


ReplyEnding = Literal["end", "length", "paused", "interrupted"]
"""Why a reply that was kept stops where it does."""


class Settled(Value, frozen=True, tag="settled"):
    """An ask is over: its hold gives way to its cost, and any reply that it brought is kept."""

    ask: str
    cost: int | None
    confirmed: bool
    """False if `cost` is an upper bound, because no usage was reported."""
    usage: Usage | None = None
    reply: Message | None = None
    """Absent if the try was void."""
    ending: ReplyEnding | None = None
    error: str | None = None
    turn: bool = False
    """Whether it was a turn of one of this run's subagents."""
    cleared: int = 0
    """About what it would have cost to carry the results that were cleared, in micro-dollars."""
    list_cost: int | None = None
    """What its usage would have cost with no cache or batch rate, where that is known."""


class Replied(Value, frozen=True, tag="replied"):
    """A reply that no ask of ours brought: that of a function, a client or another agent."""

    message: Message
    ending: ReplyEnding = "end"
    joins: bool = False
    """Whether its calls join those that are still open, as a workflow's do."""


class Stepped(Value, frozen=True, tag="stepped"):
    """A step of a workflow, or of a µNorman program, has begun or ended. The latest counts."""

    key: str
    """The same in every replay, and for no other step of the session."""
    kind: str
    name: str
    status: Literal["begun", "done", "failed", "cancelled", "reopened"]
    """A step whose failure ended the run is reopened, so that a resume takes it again."""
    after: int = 0
    """How many steps had ended when it was asked for."""
    value: str = ""
    """JSON: what it gave or raised; or, as it begins, what is needed to carry it on."""
    shape: str = ""
    """How its value is read back, if not as plain data."""
    session: str = ""
    """That of the run which it is."""
    input: Json = field(default_factory=dict)
    """A function's arguments in a few words, for people to read."""
    seconds: float | None = None
    """How long a function took, since its beginning is not recorded."""


class WaitTerms(Value, frozen=True):
    """The `value` with which a sleep, or a wait for an event, begins."""

    until: float | None
    """In seconds since the epoch."""
    schema: Json | None = None


class Voided(Value, frozen=True, tag="voided"):
    """The latest reply is not the answer, and is not to be shown as one."""

    why: str
    gives_up: bool = False


class HandedOver(Value, frozen=True, tag="handed_over"):
    """Once this turn is over, the agent behind the handoff of this name has the conversation."""

    handoff: str


class Dropped(Value, frozen=True, tag="dropped"):
    """The provider refused some of the thinking or media so far, so none of it is sent again.

    Its own searches, which it encrypts as it does thinking, go with the thinking.
    """

    what: Literal["thinking", "media"]


class Paused(Value, frozen=True, tag="paused"):
    """A call waits for approval, with the input that it would run with."""

    call: ToolCall


class Answered(Value, frozen=True, tag="answered"):
    """Someone approved or denied a paused call, as it stood."""

    call: ToolCall
    allow: bool
    why: str = ""
    at: float | None = None
    """When they did. Its entry has the time of the resume that took it from the inbox."""
    by: str = ""
    """Who did, as the program that took their answer names them."""
    input: Json | None = None
    """What it is to run with instead, if they changed that."""


class Remembered(Value, frozen=True, tag="remembered"):
    """An allow rule for the rest of the session."""

    rule: str


class Started(Value, frozen=True, tag="started"):
    """A call's intent. A mutating call that has one is never run again."""

    call_id: str
    mutating: bool
    call: ToolCall | None = None
    """The call as it ran, where the reply does not show that: rewritten, or started early."""


class Changed(Value, frozen=True, tag="changed"):
    """A file tool is about to change a path."""

    call_id: str
    change: Change
    more: bool = False
    """Whether the file's former bytes go on in a later entry. `pieces` splits and joins them."""
    start: int = 0
    """How many of them are in earlier entries."""


class Switched(Value, frozen=True, tag="switched"):
    """The session goes on in another permission mode than its agent's."""

    mode: str


class Checked(Value, frozen=True, tag="checked"):
    """Norma itself ran a command that verifies the work."""

    command: str
    passed: bool
    output: str
    exit_code: int | None = None
    """None if it did not start, or was stopped."""


class Finished(Value, frozen=True, tag="finished"):
    """A call has its result, whether or not it ran."""

    result: ToolResult
    seen: dict[str, str | None] = field(default_factory=dict)
    """The digests of the files that were read or written. None for a path to forget."""


class Rewritten(Value, frozen=True, tag="rewritten"):
    """From here on the model sees shorter forms of some messages, given by their place."""

    messages: dict[int, Message]


class Carried(Value, frozen=True):
    """What the entries before a compaction come to, so that they need not be read."""

    began: Began
    prompts: tuple[Message, ...]
    reason: str | None
    text: str
    turns: int
    turn_due: bool
    seconds: float
    settled: int
    unconfirmed: int
    overrun: int
    unpriced: bool
    usage: Usage
    open: tuple[Asked, ...]
    asks: int
    rules: tuple[str, ...]
    mode: str | None
    setup: str | None
    seen: dict[str, str] = field(default_factory=dict)
    turns_inside: int = 0
    heard: tuple[str, ...] = ()
    handoff: str | None = None


class Compacted(Value, frozen=True, tag="compacted"):
    """From here on the model sees `messages` in place of all that came before."""

    messages: tuple[Message, ...]
    carried: Carried
    trigger: Literal["auto", "reactive", "manual"]
    tokens_before: int
    summary: str = ""
    """What stands for the messages left out. It is among `messages` too."""


class Branched(Value, frozen=True, tag="branched"):
    """A fork or a rewind goes on from here. It carries what must outlive the turns left behind."""

    source: str | None
    """The session that was forked; None for a rewind."""
    turn: int
    asks: int
    call_ids: tuple[str, ...] = ()
    """Those left behind. A new call must not be taken for one of them."""
    rules: tuple[str, ...] = ()
    spent: int = 0
    """What the run that was cut had spent beyond this point. It still counts against the cap."""


class Ended(Value, frozen=True, tag="ended"):
    """A run stopped. `reason` is "completed", "crashed", or that of the failure that stopped it."""

    reason: str
    error: str | None = None


CRASHED = Ended("crashed")
"""Recorded by whoever next claims the session."""

Fact = (
    Began
    | Said
    | Prepared
    | Asked
    | Batched
    | Settled
    | Replied
    | Stepped
    | Voided
    | HandedOver
    | Dropped
    | Rewritten
    | Compacted
    | Branched
    | Paused
    | Answered
    | Remembered
    | Switched
    | Started
    | Changed
    | Checked
    | Finished
    | Ended
)


class Entry(NamedTuple):
    """A fact, with the time at which it was recorded."""

    at: float
    """Seconds since the epoch."""
    fact: Fact


class Cancel(Value, frozen=True, tag="cancel"):
    """Stop the run that is under way."""


class Steer(Value, frozen=True, tag="steer"):
    """Pass a message to the model before its next turn."""

    message: Message
    notes: tuple[str, ...] = ()
    """What hooks added for the model."""
    passed: tuple[str, ...] = ()
    """The hooks that it has been through already."""


class Sent(Value, frozen=True, tag="sent"):
    """An event for a workflow to take."""

    name: str
    value: str
    """JSON."""
    at: float


InboxNote = Answered | Steer | Cancel | Sent
"""What any process may leave in a session's inbox."""
