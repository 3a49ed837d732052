"""A workflow's sleeps, and its waits for events: what each is called, and how to end one."""

import json
import shlex

from ..core.text import keep_ends
from ..journal.timeline import CallStep
from .markup import Markup, h
from .parts import fold, output, tone, when
from .reading import SessionReading

_MOST_NAMED = 3


def title(step: CallStep) -> str:
    """What its row is headed with."""
    return "Sleep" if step.kind == "sleep" else f"Wait for {step.name}"


def outline(step: CallStep) -> str:
    """What a wait came to, or else when it is due to end."""
    return step.text if step.text and not _is_open(step) else _term(step)


def _term(step: CallStep) -> str:
    until = step.terms and step.terms.until
    return f"until {when(until, seconds=True)}" if until else "with no time limit"


def details(step: CallStep, session: str, most: int) -> Markup:
    """When it is due, the type that its event must have, and the value or how to send one."""
    schema = step.terms and step.terms.schema
    value = "VALUE" if not schema or schema.get("type") == "string" else "--json VALUE"
    command = f"norma sessions send {shlex.join([session, step.name])} {value}"
    how = [
        h("p.note", "This sends it. Add --journal if the workflow has its own."),
        output(command),
    ]
    return [
        h("p.note", f"From {when(step.at, seconds=True)}, {_term(step)}."),
        not _is_open(step) and step.text and output(keep_ends(step.text, most), tone(step.status)),
        step.status == "awaited" and how,
        bool(schema) and fold("The value's type", output(json.dumps(schema, indent=2))),
    ]


def summary(reading: SessionReading) -> Markup:
    """What the session waits for just now, if it is a workflow that waits."""
    steps = reading.runs[-1].steps if reading.runs else []
    waits = [step for step in steps if type(step) is CallStep and _is_open(step)]
    named = [
        f"sleeps {outline(step)}" if step.kind == "sleep" else f"waits for “{step.name}”"
        for step in waits[:_MOST_NAMED]
    ]
    more = ", and more" * (len(waits) > _MOST_NAMED)
    return bool(waits) and h("span", f"It {', and '.join(named)}{more}")


def _is_open(step: CallStep) -> bool:
    return step.status in ("sleeping", "awaited")
