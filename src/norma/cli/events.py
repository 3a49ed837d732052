"""What the commands that send an event to a workflow share."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import click

from ..core.failures import SetupError


def event_value_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command the event's `value`: text as an argument, or other data after --json."""

    @click.argument("text", required=False)
    @click.option("--json", "data", metavar="JSON", help="A value that is not text.")
    @functools.wraps(command)
    def with_value(*args: Any, text: str | None, data: str | None, **options: Any) -> Any:
        if text is not None and data is not None:
            raise SetupError("an event has one value: give TEXT or --json")
        try:
            value = text if data is None else json.loads(data)
        except (ValueError, RecursionError) as error:
            raise SetupError(f"--json is not JSON: {error}") from None
        return command(*args, value=value, **options)

    return with_value


def what_came_of(event: str, was_awaited: bool, others: Sequence[str] = ()) -> str:
    """What to tell whoever sent it. `others` are the events that are awaited."""
    if was_awaited:
        return f"Sent {event}."
    instead = f" It waits for: {', '.join(dict.fromkeys(others))}." if others else ""
    return f"Nothing waits for {event} now, so it is kept until something does.{instead}"
