"""Serving the page to one user: on loopback, under a token, to no other site."""

import hashlib
import hmac
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import date
from pathlib import Path
from urllib.parse import parse_qs

from aiohttp import web

from ..core.failures import Failure, JournalError, SessionBusy, SetupError
from ..host.spending import JobSpending
from ..journal.store import About, Journal
from . import approvals, budgets, cycles, jobs, listing, owners, session, spend
from .frame import POLICY, STATIC, View, served
from .parts import empty, heading
from .playground import view as playground
from .playground.runner import MAX_SOURCE, Runner

_HEADERS = {
    "Content-Security-Policy": (
        f"{POLICY}; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_WATCHED = 200
"""How many of the latest sessions are looked at, to tell whether a list has changed."""

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Site:
    """The inspector's routes for one journal and project, behind a token made for this process."""

    def __init__(self, journal: Journal, root: str) -> None:
        self._journal, self._root = journal, root
        self._token, self._ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._runner, self._spending = Runner(), JobSpending(journal)
        self.port = 0

    @property
    def url(self) -> str:
        """The page's address. It has the token, so whoever knows it can approve calls."""
        return f"http://127.0.0.1:{self.port}/{self._token}/"

    @property
    def once(self) -> str:
        """Leads to `url`, one time. Other users can read the arguments of a browser's process."""
        return f"http://127.0.0.1:{self.port}/{self._ticket}/"

    def application(self) -> web.Application:
        """Build the aiohttp application, which checks each request's host, origin and token."""
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_SOURCE)
        app.on_response_prepare.append(_add_headers)
        app.router.add_get("/{token}/static/{name}", _static)
        app.router.add_get("/{token}/export", self._export)
        app.router.add_get("/{token}/image", self._image)
        app.router.add_get("/{token}/{page:[a-z]*}", self._page)
        app.router.add_post("/{token}/answer", self._answer)
        app.router.add_post("/{token}/evaluate", self._evaluate)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        """A tunnel may give the page another port, so only the host's name is checked."""
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if host.partition(":")[0].lower() not in ("127.0.0.1", "localhost"):
            raise web.HTTPForbidden(text="This page answers only to 127.0.0.1 and localhost.")
        if (origin is not None or request.method == "POST") and origin != f"http://{host}":
            raise web.HTTPForbidden(text="This page takes no request from another site.")
        given, slash, _ = request.rel_url.raw_path[1:].partition("/")
        if self._ticket and _same(given, self._ticket):
            self._ticket = ""
        elif not _same(given, self._token):
            raise web.HTTPForbidden(text="Open the address that `norma ui` printed.")
        elif slash:
            return await self._explained(request, handler)
        raise web.HTTPFound(f"/{self._token}/")

    async def _explained(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except Failure as failure:
            status = 400 if isinstance(failure, SetupError | SessionBusy) else 500
            if request.method == "POST":
                return web.Response(text=str(failure), status=status)
            body = [heading("Not shown"), empty("This cannot be shown", str(failure))]
            view = View("Not shown", body, live=False)
            return _html(served(view, ""), status)

    async def _page(self, request: web.Request) -> web.Response:
        """An open page sends the version that it has, and gets nothing if that is the latest."""
        page, had = request.match_info["page"], request.headers.get("Norma-Version")
        version = await self._version(page, request.query.get("id", ""))
        if version and version == had:
            return web.Response(status=204)
        return _html(served(await self._view(page, request), version))

    async def _view(self, page: str, request: web.Request) -> View:
        journal, query, id = self._journal, request.query, request.query.get("id", "")
        start = _number(request, "start")
        match page:
            case "":
                root, words = query.get("root") or None, query.get("q", "")
                most = _number(request, "most") or listing.PAGE
                return await listing.listing(
                    journal, self._root, root, words, most, owners.picked(query)
                )
            case "session":
                wanted = session.WantedPage(
                    start=start,
                    size=_number(request, "size"),
                    turn=_number(request, "turn"),
                    step=_number(request, "step"),
                    since=_number(request, "since"),
                )
                return await session.session(journal, id, wanted)
            case "step":
                return await session.step(journal, id, _number(request, "n") or 0, start)
            case "approvals":
                return await approvals.approvals(journal)
            case "spend":
                days, by = _number(request, "days") or 30, query.get("by")
                stacks = by if by in ("project", "owner") else "model"
                return await spend.spend(journal, days, stacks, owners.picked(query))
            case "jobs":
                return await jobs.jobs(journal, self._spending, Path(self._root))
            case "cycles":
                return await cycles.cycles(journal, self._spending, Path(self._root), id)
            case "playground":
                return playground.playground(query.get("example", ""))
        raise web.HTTPNotFound(text="There is no such page.")

    async def _version(self, page: str, id: str) -> str:
        """Far cheaper than drawing the page. Empty where the journal cannot tell."""
        if page == "session":
            abouts = list(filter(None, [await self._journal.about(id)]))
        elif page in ("", "approvals", "spend"):
            abouts = await self._journal.sessions(limit=_WATCHED)
            abouts += await approvals.paused(self._journal) if page == "approvals" else []
        else:
            return ""
        marks = [await self._marks(about) for about in abouts]
        if page == "spend":
            marks.append(await budgets.listed(self._journal))
        return hashlib.sha256(repr((marks, date.today())).encode()).hexdigest()[:16]

    async def _marks(self, about: About) -> object:
        if about.status not in ("running", "needs_approval"):
            return about
        below = [await self._marks(each) for each in await self._journal.sessions(parent=about.id)]
        try:
            return about, below, [id for id, _ in await self._journal.inbox(about.id)]
        except JournalError:
            return about, below  # Drawing the page names the damage.

    async def _export(self, request: web.Request) -> web.Response:
        response = _html(await session.export(self._journal, [request.query.get("id", "")]))
        response.headers["Content-Disposition"] = 'attachment; filename="session.html"'
        return response

    async def _image(self, request: web.Request) -> web.Response:
        place, index = _number(request, "step") or 0, _number(request, "n") or 0
        found = await session.image(self._journal, request.query.get("id", ""), place, index)
        return web.Response(body=found.data, content_type=found.mime)

    async def _answer(self, request: web.Request) -> web.Response:
        form = parse_qs((await request.read()).decode(errors="replace"))
        id, seal = request.query.get("id", ""), request.query.get("call", "")
        card = await approvals.decide(self._journal, id, seal, form)
        if request.headers.get("Sec-Fetch-Mode") == "navigate":
            return web.Response(status=204)  # The page's script had not loaded, so the page stays.
        return _html(card)

    async def _evaluate(self, request: web.Request) -> web.Response:
        try:
            source = await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise SetupError(f"the playground takes programs of {MAX_SOURCE >> 10} KiB") from None
        return web.json_response(playground.results(await self._runner.run(source)))


@asynccontextmanager
async def serving(journal: Journal, root: str, port: int = 0) -> AsyncIterator[Site]:
    """Serve the inspector on loopback for the length of the block. Port 0 is any free one.

    Raises:
        SetupError: The port cannot be listened on.
    """
    site = Site(journal, root)
    runner = web.AppRunner(
        site.application(), access_log=None, handler_cancellation=True, shutdown_timeout=1
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise SetupError(f"cannot listen on port {port}: choose another ({error})") from None
        site.port = runner.addresses[0][1]
        yield site
    finally:
        await runner.cleanup()


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _static(request: web.Request) -> web.Response:
    for file in STATIC.iterdir():
        if file.name == request.match_info["name"] and file.suffix in _TYPES:
            return web.Response(text=file.read_text("utf-8"), content_type=_TYPES[file.suffix])
    raise web.HTTPNotFound


def _same(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)


def _html(page: str, status: int = 200) -> web.Response:
    return web.Response(
        body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


def _number(request: web.Request, name: str) -> int | None:
    if (given := request.query.get(name)) is None:
        return None
    if not (given.isdecimal() and len(given) < 16):
        raise SetupError(f"{name} takes a whole number, not {given!r}")
    return int(given)
