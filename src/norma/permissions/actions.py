"""What a call would do, and what is decided about it."""

from typing import Literal

from ..core.messages import Json, Value
from ..system.addresses import HostPort


class Touches(Value, frozen=True):
    """The part of the world that a call's input names. Rule specifiers are matched against it."""

    reads: tuple[str, ...] = ()
    """Files or folders, as the model wrote them: absolute, or relative to the root."""
    writes: tuple[str, ...] = ()
    command: str | None = None
    """A line of shell."""
    url: str | None = None
    unsandboxed: bool = False
    """Whether the command asks to run outside the sandbox."""
    host: HostPort | None = None
    """What a sandboxed command connects to."""


class Action(Value, frozen=True):
    """One call as the rules see it: its tool, and what it would touch."""

    tool: str
    read_only: bool
    approval: bool | None = None
    """The tool's own view: True asks, False allows itself, None leaves it to `read_only`."""
    touches: Touches | None = None
    """None for a tool that does not say, which only a rule without a specifier can match."""
    built_in: bool = True
    """False for a user's own tool, which may have the name of ours and yet use no sandbox."""


class Decision(Value, frozen=True):
    """Whether a call is allowed, denied or must be asked about, and why."""

    verdict: Literal["allow", "deny", "ask"]
    why: str = ""
    """One line for a person or a model, naming the rule or mode that decided."""
    rules: tuple[str, ...] = ()
    """Unless a rule forbids the call, the narrowest allow rules that would let it through."""

    @property
    def openness(self) -> int:
        """A key by which the strictest verdict is the least."""
        return ("deny", "ask", "allow").index(self.verdict)


class Grants(Value, frozen=True):
    """The files that the user has opened to an agent beyond the project's ordinary ones."""

    globs: tuple[str, ...] = ()
    """The path patterns of allow rules."""
    all_secrets: bool = False
    """Whether no file of secrets needs approval."""


class Allow(Value, frozen=True):
    """An `approve` callback's yes."""

    input: Json | None = None
    """Run the call with this input instead. It is validated, and checked against deny rules."""
    remember: str | None = None
    """An allow rule to keep for the rest of the session."""


class Deny(Value, frozen=True):
    """An `approve` callback's no, with a reason for the model."""

    why: str = ""
