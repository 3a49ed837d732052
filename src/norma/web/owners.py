"""Owners and labels, as the pages show them and pick sessions by them."""

from collections.abc import Mapping

from ..journal.owners import Tenancy
from .markup import Html, Markup, h, url


def picked(query: Mapping[str, str]) -> Tenancy:
    """The owner and the label in a page's address. Raises `SetupError` if one cannot be used."""
    name, _, value = query.get("label", "").partition("=")
    return Tenancy.of(query.get("owner") or None, {name: value} if name else None)


def in_address(tenancy: Tenancy) -> dict[str, str]:
    """What `picked` reads back."""
    given = {"owner": tenancy.owner or "", "label": next(iter(_pairs(tenancy)), "")}
    return {name: value for name, value in given.items() if value}


def words(tenancy: Tenancy) -> list[str]:
    """The owner, and then each label."""
    return [tenancy.owner, *_pairs(tenancy)] if tenancy.owner else _pairs(tenancy)


def owner_link(owner: str) -> Markup:
    """A link to an owner's sessions."""
    return h("a", owner, href=url("", owner=owner)) if owner else "No owner"


def label_link(name: str, value: str) -> Markup:
    """A link to the sessions that have a label."""
    return h("a", value, href=url("", label=f"{name}={value}")) if value else "None"


def tags(tenancy: Tenancy, *, linked: bool) -> list[Html]:
    """A session's owner and labels, for the line under its title."""
    facts = []
    if tenancy.owner:
        facts.append(h("span", "Owner: ", owner_link(tenancy.owner) if linked else tenancy.owner))
    for name, value in tenancy.labels.items():
        facts.append(h("span", f"{name}: ", label_link(name, value) if linked else value))
    return facts


def _pairs(tenancy: Tenancy) -> list[str]:
    return [f"{name}={value}" for name, value in tenancy.labels.items()]
