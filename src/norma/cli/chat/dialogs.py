"""Putting approvals, the model's questions and the chat's own to the user.

For a command, "always" saves its prefix. It saves the exact command where a prefix would say too
little, as for `rm`, `curl` or `python -c`, or where a path lies outside the project. For an edit in
`default` mode it switches to `acceptEdits`. A plan is shown with the mode that a yes leads to.

A line that was begun before the question came is never taken as its answer. The time that the user
takes counts against a time limit. The model's own questions take a number, several with commas
where that is offered, or the user's own words.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Group
from rich.text import Text

from ...gateway.hosts import NETWORK
from ...gateway.screening import Approval
from ...permissions import Deny
from ...system.threads import in_thread
from ...tools import Question
from .calls import EDITS, Barred, preview
from .faces import Face
from .paint import Indented, columns, text
from .prefixes import widened

_YES, _ALWAYS = ("y", "yes"), ("a", "always")
_NO = re.compile(r"no?(?:$|[,.:;!]+\s*)|n\s+", re.IGNORECASE)
"""Not the start of "no tests, please", which would say the opposite without it."""
_NUMBERS = re.compile(r"\d{1,6}(?:[\s,]+\d{1,6})*[\s,.]*", re.ASCII)

MEANINGS = {
    "default": "Edits and commands ask first.",
    "acceptEdits": "Edits are made unasked, and commands ask first.",
    "plan": "Nothing is changed until you approve a plan.",
    "auto": "Edits and commands go ahead unasked inside the sandbox, and leaving it asks first.",
    "dontAsk": "Whatever no rule allows is denied.",
    "bypassPermissions": "Whatever no rule forbids goes ahead unasked.",
}
"""Of each permission mode."""


class Always(NamedTuple):
    """What a yes allows from now on, besides the call itself."""

    rules: tuple[str, ...] = ()
    all_edits: bool = False


def offer(call: Approval, mode: str) -> Always:
    """What "always" would allow: all edits, commands that begin alike, or the call's own rules."""
    inside = [rule.startswith("Edit(./") and "/.git/" not in rule.lower() for rule in call.rules]
    if mode == "default" and call.name != "Bash" and inside and all(inside):
        return Always(all_edits=True)
    return Always(tuple(dict.fromkeys(map(widened, call.rules))))


async def approval(face: Face, call: Approval, root: Path, always: Always) -> Always | Deny:
    """Ask whether a call may run. A yes is `always`, or else allows nothing further."""
    title = text(call.name, "bold magenta")
    if call.name in EDITS:
        title.append(text(f" {call.input.get('file_path')}", "default"))
    notes = [f"Why: {call.why}"]
    if call.name == NETWORK:
        granted = ", ".join(call.rules) or "this"
        notes.append("The command has failed, and the model may try again.")
        notes.append(f"A yes allows {granted} for this session.")
    if always.all_edits:
        notes.append("Always allows: all edits in the project, for this session")
    elif always.rules:
        notes.append(f"Always allows: {', '.join(always.rules)}")
    await _show(face, title, call, root, notes)
    return await _decide(face, "Allow", always)


async def plan_approval(face: Face, call: Approval, root: Path, then: str) -> Always | Deny:
    """Ask whether a plan may be carried out, in the mode `then`."""
    note = f"After a yes, the mode is {then}. {MEANINGS[then]}"
    await _show(face, text("The plan", "bold magenta"), call, root, [note])
    return await _decide(face, "Go ahead", Always())


async def _show(face: Face, title: Text, call: Approval, root: Path, notes: list[str]) -> None:
    shown = Barred(await in_thread(preview, call.name, call.input, root))
    face.show(Group(title, shown, *(text(note.replace("\n", "\\n"), "dim") for note in notes)))


async def _decide(face: Face, verb: str, always: Always) -> Always | Deny:
    question = f"{verb}? [y/N]  {'a = always, ' * any(always)}or say why not"
    answer = await face.ask(question, lambda line: line.lower() in _YES + _ALWAYS or _is_no(line))
    word = (answer or "").lower()
    if word in _YES + _ALWAYS:
        return always if word in _ALWAYS else Always()
    why = answer[found.end() :] if answer and (found := _NO.match(answer)) else answer
    return Deny(f"the user said no: {why}" if why else "")


async def question(face: Face, asked: Question) -> str | list[str] | None:
    """Put the model's question, and return the chosen labels, the user's own words or None."""
    options = asked.options
    rows = [text(each.label).append(text(f"  {each.description}", "dim")) for each in options]
    face.show(Group(text(asked.question, "bold magenta"), numbered(rows)))
    how = "Numbers, with commas" if asked.multi_select else "A number"
    while True:
        answer = await face.ask(f"{how}, or your own words:")
        if not (answer and _NUMBERS.fullmatch(answer)):
            return answer
        numbers = list(dict.fromkeys(map(int, re.findall(r"\d+", answer))))
        if not all(1 <= number <= len(options) for number in numbers):
            return answer  # Such as a port or a year.
        labels = [options[number - 1].label for number in numbers]
        if asked.multi_select or len(labels) == 1:
            return labels if asked.multi_select else labels[0]
        how = "Only one number"


async def confirm(face: Face, question: str) -> bool:
    """Ask for a yes or a no. Anything but "y" or "yes" is a no."""
    answer = await face.ask(f"{question} [y/N]", lambda line: line.lower() in (*_YES, "n", "no"))
    return (answer or "").lower() in _YES


async def pick(face: Face, rows: Sequence[Text], question: str) -> int | None:
    """The index of the row that was chosen."""
    face.show(numbered(rows))
    while answer := await face.ask(f"{question}  a number, or Enter for none", str.isdecimal):
        if answer in [str(number + 1) for number in range(len(rows))]:
            return int(answer) - 1
        question = f"That is not from 1 to {len(rows)}."
    return None


def numbered(rows: Sequence[Text]) -> Group:
    """Lay rows out as a list that counts from 1."""
    labelled = [(Text(f"{n}.", "cyan"), row) for n, row in enumerate(rows, 1)]
    return Group(Indented(columns(labelled, gap=1)))


def _is_no(line: str) -> bool:
    return _NO.match(line) is not None
