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

    It is named WebSearch. The provider runs it, so no approval or hook comes before a search, and a
    deny rule keeps it from being offered.

    Args:
        max_uses: The most searches in one ask. Gemini takes no such limit.
        allowed_domains: Search only these, with their subdomains.
        blocked_domains: Search all but these.
        location: Where the user is: a city, region, country (two letters) and timezone.
        at_most: Dollars to hold for the searching in one ask, in place of its worst case. No
            provider keeps to it, so a cap then rests on your word.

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
