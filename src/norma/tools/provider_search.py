"""`web_search`: the web search that a model's provider runs itself, inside a request."""

import dataclasses
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from ..core.failures import SetupError, ToolError
from ..core.messages import WEB_SEARCH
from ..core.money import Money
from ..core.text import choices
from ..models.request import SearchSettings
from ..system.addresses import host_of
from .definition import Tool
from .functions import tool

_PLACES = ("city", "region", "country", "timezone")


def web_search(
    max_uses: int = 5,
    *,
    allowed_domains: Iterable[str] = (),
    blocked_domains: Iterable[str] = (),
    location: Mapping[str, str] | None = None,
    at_most: Money | str | float | Decimal | None = None,
) -> Tool:
    """The provider's own web search, for `tools=`, on Anthropic, OpenAI's Responses and Gemini.

    It is named WebSearch, so give it with `web_tools(search=None)`, and require it with
    `tool_choice="WebSearch"`. On any other route the run raises `SetupError` before anything is
    sent.

    **Rules.** No approval or hook can come before a search, so the rules decide what is offered,
    and a subagent is held to those of the agents above it too. It is not offered if `WebSearch` is
    denied, or if all of `WebFetch` is denied or asked for. An ask rule for `WebSearch` is a
    `SetupError`. A deny or ask rule for a `WebFetch` domain keeps the provider off it, and is a
    `SetupError` where that cannot be done, as on `gemini:`.

    **Results.** `result.citations` lists what the replies since the latest prompt cite: a `url`, a
    `title`, the `text` of the reply and, from Claude, a `quote`. A stream has `SearchCall`,
    `SearchResult` and `Citation` events. OpenAI reports a search once it is over, and Gemini mostly
    at the reply's end. If you show Gemini's answers, Google's terms have you show
    `SearchResult.suggestions` with them.

    Searches are in `result.messages`, and not in `result.calls`. They go back to the model that
    made them, after a resume and in a `history=` too; any other gets the text alone. A reply that
    Claude pauses is carried on up to ten times in one turn, and a search that it had not yet run is
    dropped if a new message comes first.

    **Cost.** An ask is settled at the reported tokens and `usage.searches`. The fee is the listed
    one, or `Price(search=)`, and free allowances are not subtracted. Under a cap the worst case is
    held first. On OpenAI that is a pass for each use and one more, with up to 128,000 tokens of
    results. On Anthropic it is ten passes, each up to the window and the output limit. Nothing
    bounds it on Gemini, which needs `at_most`. A reply that breaks off counts as "up to" the worst
    case of the searches that it had begun.

    Args:
        max_uses: The most searches in one ask. Gemini takes no such limit.
        allowed_domains: Search only these, with their subdomains. It is an error on Gemini.
        blocked_domains: Search all but these. Of Gemini's routes, only `vertex:` takes it.
        location: Where the user is: a city, region, country (two letters) and timezone. Gemini
            ignores it.
        at_most: Dollars to hold for the searching in one ask, in place of its worst case. No
            provider keeps to it, so a cap then rests on your word. A dearer ask is recorded in
            full, and shows in `result.overrun`.

    Raises:
        SetupError: One of them cannot be used.
    """
    if type(max_uses) is not int or max_uses < 1:
        raise SetupError(f"max_uses={max_uses!r} cannot be used: give 1 or more")
    if not isinstance(location, Mapping | None):
        raise SetupError('location= takes a dict, as in location={"city": "Oslo", "country": "NO"}')
    for key in location or ():
        if key not in _PLACES:
            raise SetupError(f"location= cannot hold {key!r}: {choices(str(key), _PLACES)}")
    settings = SearchSettings(
        max_uses=max_uses,
        allowed_domains=_domains(allowed_domains),
        blocked_domains=_domains(blocked_domains),
        location={key: str(value) for key, value in (location or {}).items()},
        at_most=None if at_most is None else Money.parse(at_most, round_up=True).micros,
    )
    if settings.allowed_domains and settings.blocked_domains:
        raise SetupError("providers take allowed_domains or blocked_domains: give one of them")
    return dataclasses.replace(_never_called, by_provider=settings)


@tool(name=WEB_SEARCH, read_only=True)
def _never_called(query: Annotated[str, Meta(min_length=1)]) -> str:
    """Search the web. The model's provider runs this tool."""
    raise ToolError("only the model's provider can run this search, by its own web search tool")


def _domains(given: Iterable[str]) -> tuple[str, ...]:
    hosts = []
    for each in [given] if isinstance(given, str) else given:
        written = str(each).strip()
        url = written if "//" in written else f"//{written}"
        host = host_of(url)
        if not host or "*" in written or urlsplit(url).path.strip("/"):
            raise SetupError(
                f"{each!r} is not a domain: write it like example.com, which covers its subdomains"
            )
        hosts.append(host)
    return tuple(hosts)
