"""The list of sessions, and the search of them."""

import re

from ..core.failures import JournalError
from ..journal.approvals import PausedCall, paused_calls
from ..journal.owners import Tenancy
from ..journal.search import search
from ..journal.store import About, Journal
from . import budgets, owners
from .approvals import paused, status_of
from .frame import View
from .markup import Html, Markup, h, url
from .parts import damaged, empty, heading, key, pill, project, tabs, when

PAGE = 50


async def listing(
    journal: Journal, here: str, root: str | None, query: str, most: int, tenancy: Tenancy
) -> View:
    """The `most` latest sessions of the project `root`, or of all; or those that have `query`.

    `tenancy` keeps to an owner or a label. An owner's budgets are then shown too.
    """
    picked = owners.in_address(tenancy)
    rows: list[Html] = []
    waiting, notes = await _paused(journal)
    if query.strip('" '):
        notes = []
        hits = search(
            journal, query, root, lambda error: notes.append(h("p.note", str(error))), tenancy
        )
        async for hit in hits:
            link = url("session", id=hit.session, step=hit.step, q=query)
            calls = waiting.get(hit.about.id, [])
            rows.append(_row(hit.about, calls, link, _marked(hit.excerpt, query)))
            if len(rows) > most:
                break
        nothing = empty("Nothing was found", "A session must have every word.")
    else:
        for about in await journal.sessions(root=root, limit=most + 1, tenancy=tenancy):
            rows.append(_row(about, waiting.get(about.id, []), url("session", id=about.id), None))
        notes.insert(0, _banner(waiting))
        how = [
            "They appear here as they start. Give an agent this ",
            h("code", "journal="),
            ", or:",
        ]
        nothing = empty("No sessions yet", how, ['norma -p "What is in this folder?"'])
    scopes = [("All projects", None), ("This project", here)]
    scopes += [("Chosen project", root)] * (root not in (None, here))
    choice = tabs(
        "Projects", [(name, url("", root=to, q=query, **picked), to == root) for name, to in scopes]
    )
    hint = "Search words, tools and ids"
    field = h("input", type="search", name="q", value=query, placeholder=hint, aria_label=hint)
    hidden = {"root": root, **picked}.items()
    kept = [h("input", type="hidden", name=name, value=value) for name, value in hidden if value]
    longer = url("", root=root, q=query, most=most * 2, **picked)
    body = [
        heading("Sessions", choice),
        bool(picked) and await _picked(journal, tenancy),
        h("form.search", field, kept, action="./", id="search"),
        notes,
        h("div.card", rows[:most], id="sessions") if rows else nothing,
        len(rows) > most and h("a.more", "Show more", href=longer),
    ]
    return View("Sessions", body, live=not query)


async def _picked(journal: Journal, tenancy: Tenancy) -> Markup:
    spend = h("a", "Their spend", href=url("spend", **owners.in_address(tenancy)))
    facts = h("p.facts", owners.tags(tenancy, linked=False), spend, h("a", "All", href="./"))
    return [facts, tenancy.owner and await budgets.budgets(journal, tenancy.owner)]


async def _paused(journal: Journal) -> tuple[dict[str, list[PausedCall]], list[Markup]]:
    """The calls of each paused session, and a note for each that cannot be read."""
    calls = {}
    notes: list[Markup] = []
    for about in await paused(journal):
        try:
            calls[about.id] = await paused_calls(journal, about.id)
        except JournalError as error:
            notes.append(damaged(about.id, error))
    return calls, notes


def _banner(waiting: dict[str, list[PausedCall]]) -> Html:
    """It is there when nothing waits too, since adding it later would move the list."""
    calls = sum(each.answer is None for paused in waiting.values() for each in paused)
    words = {0: "No call waits", 1: "1 call waits"}.get(calls, f"{calls:,} calls wait")
    return h(
        "a.banner",
        [h("b", words), " for your answer"],
        kind="wait" if calls else "idle",
        href="approvals",
        id="waiting",
        data_in_place=True,
    )


def _row(about: About, calls: list[PausedCall], link: str, excerpt: Markup) -> Html:
    named = [h("b", about.title or about.id), h("code.id", about.id)]
    whose = " · ".join(owners.words(about.tenancy))
    return h(
        "a.item",
        h("span.title", named, whose and h("small", whose), excerpt and h("small", excerpt)),
        project(about.root),
        pill(status_of(about, calls)),
        h("time", when(about.updated)),
        href=link,
        id=key("session", about.id),
        data_in_place=True,
    )


def _marked(text: str, query: str) -> Markup:
    words = "|".join(map(re.escape, query.replace('"', " ").split()))
    pieces = re.split(f"({words})", text, flags=re.IGNORECASE)
    return [h("mark", piece) if n % 2 else piece for n, piece in enumerate(pieces)]
