"""Calls that wait for a person, and answering them.

An answer holds only for the call as its card showed it. The card's seal stands for that.
"""

import hashlib

from ..core.failures import JournalError, SetupError
from ..core.text import clean
from ..journal.approvals import PausedCall, answer, change_answer, local_user, paused_calls
from ..journal.facts import Answered
from ..journal.store import About, Journal, unknown
from ..journal.timeline import Ruling
from . import edits, questions
from .frame import View
from .inputs import arguments
from .markup import Html, Markup, h, join, url
from .owners import tags
from .parts import damaged, empty, heading, pill, project, when
from .steps import WHOLE, ruling


async def paused(journal: Journal) -> list[About]:
    """The sessions that stopped for an approval. The oldest is first, so a new one moves none."""
    listed = await journal.sessions()
    return [about for about in reversed(listed) if about.status == "needs_approval"]


def status_of(about: About, calls: list[PausedCall]) -> str:
    """A session's status, or "answered" if it needs only to be resumed."""
    answered = calls and all(each.answer for each in calls)
    return "answered" if answered and about.status == "needs_approval" else about.status


async def approvals(journal: Journal) -> View:
    """The page of every paused call."""
    body: list[Markup] = []
    for about in await paused(journal):
        try:
            body += await cards(journal, about, await paused_calls(journal, about.id))
        except JournalError as error:
            body.append(damaged(about.id, error))
    how = "A run that pauses for approval appears here. A job does, before it changes a file:"
    commands = [
        "norma serve --addr off --mode default  # Leave it running.",
        'norma jobs add "Create hello.txt"',
    ]
    nothing = empty("Nothing waits for you", how, commands)
    return View("Approvals", [heading("Approvals"), body or nothing], "approvals")


async def cards(journal: Journal, about: About, calls: list[PausedCall]) -> list[Html]:
    """A form for each of a session's paused calls, with its answer if it has one."""
    return [_card(about, each, await _shown(journal, each)) for each in calls]


async def decide(journal: Journal, session: str, seal: str, form: questions.PostedForm) -> Html:
    """Give or change the answer to the call whose card had this seal, and draw the card with it.

    A host may resume the run before any page could show the answer.

    Raises:
        SetupError: No card would have that seal now, or the form gives no answer.
        SessionBusy: The run has gone on with an earlier answer.
    """
    if form.get("allow") not in (["yes"], ["no"]):
        raise SetupError("an answer says allow=yes or allow=no")
    allow, why = form["allow"] == ["yes"], "".join(form.get("why", ()))
    about = await journal.about(session)
    if about is None:
        raise unknown(session)
    for each in await paused_calls(journal, session):
        shown = await _shown(journal, each)
        if _seal(session, each, shown) != seal:
            continue
        asked = questions.questions_of(each.call.name, each.call.input)
        if asked and allow:
            why = questions.reply(asked, form)
        if each.answer is None:
            given = await answer(journal, session, each.call.id, allow, clean(why), by=local_user())
        else:
            given = await change_answer(
                journal, session, each.call, allow, clean(why), by=local_user()
            )
        return _card(about, each._replace(answer=given), shown)
    raise SetupError("that call no longer waits as it was shown")


async def _shown(journal: Journal, paused: PausedCall) -> Html:
    name, input = paused.call.name, paused.call.input
    asked = questions.questions_of(name, input)
    if asked and not paused.final:
        return join(questions.fields(asked))
    own = await journal.about(paused.session)  # A subagent may have a root of its own.
    return arguments(name, input, WHOLE, edits.planned(name, input, own.root if own else None))


def _seal(session: str, paused: PausedCall, shown: Html) -> str:
    """Two sessions may make the very same call, and a card must not turn into the other's."""
    whole = f"{session}\n{paused.call.to_json()}\n{shown}"
    return hashlib.sha256(whole.encode(errors="replace")).hexdigest()


def _card(about: About, paused: PausedCall, shown: Html) -> Html:
    call, seal = paused.call, _seal(about.id, paused, shown)
    asks = bool(questions.questions_of(call.name, call.input))
    title = "The agent has a question" if asks else call.name
    if paused.session != about.id:
        title += ", in a subagent"
    link = h("a", about.title or about.id, href=url("session", id=about.id))
    facts = [link, project(about.root), h("code", about.id), h("span", when(about.updated))]
    facts += tags(about.tenancy, linked=True)
    resumers = ["by its program, its host, or ", h("code", "norma --resume"), "."]
    until = ["An answer can be changed until the run is resumed: ", resumers]
    if paused.final:
        until = ["The run has taken this answer, and waits for an earlier call."]
    return h(
        "form.card.approval",
        h("h2", title),
        h("p.facts", facts),
        shown,
        not paused.final and _controls(paused.answer, asks=asks),
        h("p.decision", _decision(paused.answer, asks=asks), role="status"),
        h("p.note", until),
        h("p.notice", role="alert"),
        id=f"call-{seal}",
        method="post",
        action=url("answer", id=about.id, call=seal),
        autocomplete="off",
        data_in_place=True,
        data_answer=paused.answer and _yes_or_no(paused.answer.allow),
    )


def _controls(given: Answered | None, *, asks: bool) -> Html:
    def button(label: str, allow: bool) -> Html:
        chosen = "true" if given and given.allow == allow else "false"
        name = "button.button.primary" if allow else "button.button"
        return h(name, label, name="allow", value=_yes_or_no(allow), aria_pressed=chosen)

    hint = "Reason (sent to the model if you deny)"
    return h(
        "div.controls",
        not asks and h("input", name="why", placeholder=hint, aria_label=hint),
        # Enter presses a form's first button, and must not approve what it gives a reason against.
        h("button", hidden=True, name="allow", value=_yes_or_no(asks)),
        button("Deny", False),
        button("Answer" if asks else "Approve", True),
    )


def _decision(given: Answered | None, *, asks: bool) -> Markup:
    if given is None:
        return [pill("waiting"), " for your answer"]
    return ruling(Ruling(given.at, given.allow, given.why, given.by), asks=asks)


def _yes_or_no(allow: bool) -> str:
    return "yes" if allow else "no"
