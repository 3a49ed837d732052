"""Calls that wait for a person, and answering them."""

import hashlib

from ..core.failures import SetupError
from ..core.messages import ToolCall
from ..core.text import clean
from ..journal.approvals import answer, pending
from ..journal.store import About, Journal
from .frame import View
from .inputs import arguments
from .markup import Child, Html, h, url
from .parts import empty, heading, project, when
from .steps import WHOLE


async def paused(journal: Journal) -> list[About]:
    return [about for about in await journal.sessions() if about.status == "needs_approval"]


async def approvals(journal: Journal) -> View:
    body: list[Child] = []
    for about in await paused(journal):
        title = h("a", about.title or about.id, href=url("session", id=about.id))
        facts = h("p.facts", project(about.root), h("span", when(about.updated)))
        body += [h("h2", title), facts, await cards(journal, about)]
    nothing = empty("Nothing waits for you", "A run that pauses for approval appears here.")
    return View("Approvals", [heading("Approvals"), body or nothing], "approvals")


async def cards(journal: Journal, about: About) -> list[Html]:
    if waiting := await pending(journal, about.id):
        return [_card(about.id, each.call) for each in waiting]
    how = [
        "It goes on when it is resumed: by its program, its host, or ",
        h("code", "norma --resume"),
    ]
    return [h("p.banner.good", h("b", "Answered. "), how, ".")]


async def decide(journal: Journal, session: str, seal: str, allow: bool, why: str) -> None:
    """The answer holds only for the call as it was shown, which `seal` stands for."""
    for each in await pending(journal, session):
        if _seal(session, each.call) == seal:
            return await answer(journal, session, each.call.id, allow, clean(why))
    raise SetupError("that call no longer waits: it was answered, or has changed")


def _seal(session: str, call: ToolCall) -> str:
    """Two sessions may make the very same call, and a card must not turn into the other's."""
    return hashlib.sha256(f"{session}\n{call.to_json()}".encode()).hexdigest()


def _card(session: str, call: ToolCall) -> Html:
    asks, seal = call.name == "AskUserQuestion", _seal(session, call)
    hint = "Your answer" if asks else "Why not? The model is told."
    controls = [
        h("input", name="why", placeholder=hint, aria_label=hint, autocomplete="off"),
        # Enter presses a form's first button, and must not approve what it gives a reason against.
        h("button", hidden=True, name="allow", value="yes" if asks else "no"),
        h("button.button", "Deny", name="allow", value="no"),
        h("button.button.primary", "Answer" if asks else "Approve", name="allow", value="yes"),
    ]
    title = "The agent has a question" if asks else f"{call.name} waits for approval"
    return h(
        "form.card.approval",
        h("h2", title, " in a subagent" * ("/" in call.id)),
        arguments(call.name, call.input, (), WHOLE),
        h("div.controls", controls),
        id=f"call-{seal}", method="post", action=url("answer", id=session, call=seal),
    )  # fmt: skip
