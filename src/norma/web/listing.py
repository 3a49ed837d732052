"""The list of sessions, and the search of them."""

import re

from ..journal.approvals import pending
from ..journal.search import search
from ..journal.store import About, Journal
from .approvals import paused
from .frame import View
from .markup import Child, Html, h, url
from .parts import empty, heading, pill, project, tabs, when

PAGE = 50


async def listing(journal: Journal, here: str, root: str | None, query: str, most: int) -> View:
    rows: list[Html] = []
    notes: list[Child] = []
    if query.strip('" '):
        found = search(journal, query, root, lambda error: notes.append(h("p.note", str(error))))
        async for about, session, turn, excerpt in found:
            link = url("session", id=session, turn=turn)
            rows.append(_row(about, link, _marked(excerpt, query)))
            if len(rows) > most:
                break
        nothing = empty("Nothing was found", "A session must have every word.")
    else:
        listed = await journal.sessions(root=root, limit=most + 1)
        rows = [_row(about, url("session", id=about.id), None) for about in listed]
        notes.append(await _waiting(journal))
        how = ["Run ", h("code", "norma"), ", or give an agent this ", h("code", "journal="), "."]
        nothing = empty("No sessions yet", how, " They appear here as they start.")
    scopes = [("All projects", None), ("This project", here)]
    scopes += [("Chosen project", root)] * (root not in (None, here))
    choice = tabs((name, url("", root=to, q=query), to == root) for name, to in scopes)
    hint = "Search prompts, replies, calls and results"
    field = h("input", type="search", name="q", value=query, placeholder=hint, aria_label=hint)
    kept = root and h("input", type="hidden", name="root", value=root)
    longer = url("", root=root, q=query, most=most * 2)
    body = [
        heading("Sessions", choice),
        h("form.search", field, kept, action="./", id="search"),
        notes,
        h("div.card", rows[:most], id="sessions") if rows else nothing,
        len(rows) > most and h("a.more", "Show more", href=longer),
    ]
    return View("Sessions", body, live=not query)


async def _waiting(journal: Journal) -> Html | None:
    calls = sum([len(await pending(journal, about.id)) for about in await paused(journal)])
    words = "1 call waits" if calls == 1 else f"{calls:,} calls wait"
    return (
        h("a.banner.wait", h("b", words), " for your answer →", href="approvals") if calls else None
    )


def _row(about: About, link: str, excerpt: Child) -> Html:
    title = h("span.title", h("b", about.title or about.id), excerpt and h("small", excerpt))
    return h(
        "a.item",
        title,
        project(about.root),
        pill(about.status),
        h("time", when(about.updated)),
        href=link,
    )


def _marked(text: str, query: str) -> Child:
    words = "|".join(map(re.escape, query.replace('"', " ").split()))
    pieces = re.split(f"({words})", text, flags=re.IGNORECASE)
    return [h("mark", piece) if n % 2 else piece for n, piece in enumerate(pieces)]
