"""The rules and the money for a web search that the provider runs, inside an ask.

Norma learns of such a search only once it is under way. So the rules decide beforehand what is
offered, and the ask is held for all the searching that it allows.
"""

import dataclasses
import logging
from collections.abc import Iterable

from msgspec.structs import replace

from ..budgets.prices import Worst
from ..core.failures import SetupError
from ..core.messages import SearchResult
from ..core.money import MICRO
from ..models.draft import Draft
from ..models.model import Model
from ..models.request import Request, SearchSettings
from ..models.search_history import unanswered_searches
from ..permissions import Action, Permissions
from ..tools.definition import Tool
from ..tools.registry import Registry
from . import sizing
from .gateway import Gateway
from .screening import deciders, strictest
from .sizing import Size

_log = logging.getLogger("norma")


def as_permitted(gateway: Gateway, registry: Registry) -> Registry:
    """The tools, with the provider's search narrowed or left out as the run's rules say.

    Raises:
        SetupError: A rule cannot be enforced on a search that the provider runs.
    """
    if not registry.has_provider_tool:
        return registry
    tools = (_permitted(gateway, registry.tools[name]) for name in registry.given)
    return Registry(each for each in tools if each is not None)


def _permitted(gateway: Gateway, tool: Tool) -> Tool | None:
    search = tool.by_provider
    if search is None:
        return tool
    decision, _ = strictest(gateway, Action(tool.name, read_only=True, approval=False))
    if decision.verdict == "deny":
        _log.info("%s is not offered, because %s", tool.name, decision.why)
        return None
    if decision.verdict == "ask":
        raise SetupError(
            f"the provider runs {tool.name} without asking, yet {decision.why}: "
            "drop that rule, or search with web_tools()"
        )
    narrowed = _without_hosts(search, (permissions for permissions, _, _ in deciders(gateway)))
    if narrowed is None:
        _log.warning("%s is not offered, because WebFetch rules cover all it could read", tool.name)
        return None
    return dataclasses.replace(tool, by_provider=narrowed)


def _without_hosts(search: SearchSettings, rules: Iterable[Permissions]) -> SearchSettings | None:
    """A search reads pages, so it keeps off the hosts that a fetch may not read unasked."""
    hosts = [host for permissions in rules for host in permissions.restricted_hosts]
    if "*" in hosts:
        return None
    if not search.allowed_domains:
        blocked = dict.fromkeys([*search.blocked_domains, *hosts])
        return replace(search, blocked_domains=tuple(blocked))
    allowed = [
        domain
        for domain in search.allowed_domains
        if not any(_is_within(domain, host) for host in hosts)
    ]
    for host in hosts:
        if any(_is_within(host, domain) for domain in allowed):
            raise SetupError(
                f"a rule keeps the agent from {host}, which allowed_domains lets the provider "
                "search: list narrower domains"
            )
    return replace(search, allowed_domains=tuple(allowed)) if allowed else None


def _is_within(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")


class SearchCost:
    """What one ask that may search can cost.

    Args:
        model: The model that is asked.
        request: It offers the search.
        search: Its settings.
        size: That of its prompt.
    """

    def __init__(self, model: Model, request: Request, search: SearchSettings, size: Size) -> None:
        self._model = model
        self._request = request
        self._search = search
        self._size = size

    def to_hold(self, plain: Worst) -> Worst:
        """Its worst case, given that of the same ask with no search.

        Raises:
            SetupError: It is under a cap, and nothing bounds what the searches can cost.
        """
        search = self._search
        try:
            worst = self._worst(search.max_uses)
        except SetupError:
            if self._request.capped:
                raise
            worst = plain
        if search.at_most is None:
            return worst
        return plain._replace(fixed=plain.fixed + search.at_most * MICRO)

    @property
    def why_so_much(self) -> str:
        """For an `OverBudget`."""
        if self._search.at_most is not None:
            return "that covers the at_most= of its web search"
        return (
            f"only {self._model.name}'s limits bound what a web search adds to it, unless "
            "web_search(at_most=) or --search-at-most gives your own figure"
        )

    def so_far(self, held: Worst, draft: Draft) -> Worst:
        """The worst case of a reply that broke off, by the searches that it had begun."""
        model, rules = self._model, self._model.rules.search
        if rules is None or not model.terms.stops_at_hang_up or model.top_speed is None:
            return held
        waiting = len(unanswered_searches(self._request.messages))
        results = [each for each in draft.searches if isinstance(each, SearchResult)]
        begun = waiting + draft.searches_begun
        # Claude's results come with the reply, and count for at most a token a byte.
        are_all_seen = len(results) >= begun and (rules.results is None or not begun)
        try:
            seen = self._worst(
                min(begun, self._search.max_uses),
                passes=begun + 1,
                results=sum(each.size for each in results) if are_all_seen else None,
            )
        except SetupError:
            return held
        return min(held, seen, key=lambda worst: worst.cost(draft.limit or 0))

    def _worst(self, uses: int, passes: int | None = None, results: int | None = None) -> Worst:
        return sizing.worst_case_searching(
            self._size,
            self._model,
            uses,
            for_an_hour=self._request.cache.for_an_hour,
            passes=passes,
            results=results,
        )
