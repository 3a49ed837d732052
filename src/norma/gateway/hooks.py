"""Gating and watching what a run does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.failures import SetupError, Stopped
from ..core.text import choices, one_line
from ..system.threads import invoke
from ..tools.context import Context


@dataclass(frozen=True)
class Block:
    """Refuse the prompt, call or result; at Stop, send the model back to work. It is told why."""

    why: str


@dataclass(frozen=True)
class Replace:
    """Use this instead: the text of a prompt, reply or result, or a call's input."""

    value: Any


@dataclass(frozen=True)
class Note:
    """Let it pass, and give the model this text too."""

    text: str


@dataclass(frozen=True)
class End:
    """End the run, with `Stopped`."""

    why: str


POINTS: dict[str, tuple[type, ...]] = {
    "SessionStart": (Note, End),
    "SessionEnd": (),
    "UserPromptSubmit": (Block, Replace, Note, End),
    "Reply": (Block, Replace, End),
    "PreToolUse": (Block, Replace, Note, End),
    "PostToolUse": (Block, Replace, Note, End),
    "PostToolUseFailure": (Block, Replace, Note, End),
    "Stop": (Block, End),
    "SubagentStart": (Block, Note, End),
}
"""Where hooks run, and what they may return there besides None."""

PASSED_DOWN = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "Reply", "SubagentStart")
"""Those whose hooks also guard the runs below their own."""


class HookFailed(Stopped):
    """A hook raised. Whatever it was to judge does not pass."""


@dataclass
class HookVerdict:
    """What the hooks of one point said together: their refusals, notes and reason to end."""

    subject: Any
    """As the hooks left it."""
    blocks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    end: str | None = None


class Hooks:
    """The user's hook functions, by the point at which they run.

    Args:
        tables: Each maps a point to a function, or to a list of them. They run in the order given.

    Raises:
        SetupError: A table is not a mapping, a point is unknown, or a hook cannot be called.
    """

    def __init__(self, *tables: Mapping[str, Any]) -> None:
        self.at: dict[str, list[Callable[..., Any]]] = {}
        for table in tables:
            if not isinstance(table, Mapping):
                raise SetupError('hooks= takes a dict, as in hooks={"PreToolUse": check}')
            for point, given in table.items():
                if point not in POINTS:
                    raise SetupError(f"{point!r} is not a hook: {choices(str(point), POINTS)}")
                hooks = given if isinstance(given, list | tuple) else [given]
                for hook in hooks:
                    if not callable(hook):
                        raise SetupError(f"a {point} hook is a function, not {hook!r}")
                    self.at.setdefault(point, []).append(hook)

    async def fire(
        self,
        point: str,
        context: Context[Any],
        *subjects: Any,
        put: Callable[[Any, Any], Any] = lambda subject, value: value,
    ) -> HookVerdict:
        """Run a point's hooks in order. Each sees the last subject as the one before left it.

        `put` makes the new subject from the old one and a replacement.
        """
        verdict = HookVerdict(subjects[-1] if subjects else None)
        for hook in self.at.get(point, ()):
            try:
                said = await invoke(hook, context, *subjects)
                if said is not None and not isinstance(said, POINTS[point]):
                    allowed = " or ".join(["None", *(kind.__name__ for kind in POINTS[point])])
                    raise TypeError(f"it returned {type(said).__name__}, not {allowed}")
                if isinstance(said, Replace):
                    verdict.subject = put(verdict.subject, said.value)
                    subjects = (*subjects[:-1], verdict.subject)
            except Exception as error:
                # Its message may quote what the hook was there to keep out of the journal.
                name = getattr(hook, "__name__", "")
                raise HookFailed(
                    f"the {point} hook {name} raised {type(error).__name__}"
                ) from error
            match said:
                case Note(text):
                    verdict.notes.append(str(text))
                case End(why):
                    verdict.end = str(why)
                    break
                case Block(why):
                    verdict.blocks.append(str(why))
                    if point != "Stop":
                        break
        return verdict


def stopped(point: str, why: str) -> Stopped:
    """The failure with which a hook at this point ends the run."""
    reason = "stop_hook_prevented" if point == "Stop" else None
    return Stopped(f"a {point} hook ended the run: {one_line(why)}", reason=reason)


def as_text(subject: object, value: object) -> str:
    """The `put` for a subject that is text. Raises `TypeError` if the replacement is not."""
    if not isinstance(value, str):
        raise TypeError(f"Replace takes text here, not {type(value).__name__}")
    return value
