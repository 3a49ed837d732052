"""`norma cost`."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from ..core.money import Money, show_spend
from ..core.text import printable
from .journal_options import tenancy_options, with_journal
from .listing import as_json_option, print_json, print_table

if TYPE_CHECKING:
    from ..journal.cache_misses import CacheRecord
    from ..journal.owners import Tenancy
    from ..journal.spending import Total
    from ..journal.store import Journal

_SESSIONS_NAMED = 5


@click.command()
@click.option(
    "--by",
    multiple=True,
    default=["day"],
    metavar="GROUP",
    help="day, model, session, project, budget, key, program, owner or label:NAME. It may be "
    "repeated. [default: day]",
)
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), help="The first day, in local time.")
@click.option("--here", is_flag=True, help="Only this project.")
@as_json_option
@tenancy_options
@with_journal
async def cost(
    journal: Journal,
    root: str,
    by: tuple[str, ...],
    since: datetime | None,
    here: bool,
    as_json: bool,
    tenancy: Tenancy,
) -> None:
    """What the recorded sessions have spent and saved, and whose cache keeps missing.

    Each ask counts once, under the top session that it was made for, even if it was rewound or has
    expired. An unknown price reads as unknown, never as zero. JSON gives dollars.

    "Saved" is the sum of two figures. saved_on_rates is what the tokens would have cost with no
    cache or batch rate, less what they cost, and is negative if the cache was not read enough.
    saved_by_clearing estimates the cost of carrying the results that were cleared. Asks with no
    usage or price, and those that 0.1.0 recorded, show no saving.

    A miss of the cache is put down to a change of the system prompt, the tools, the model or
    earlier messages, or to a pause of over 5 minutes (60 with the long cache). Settings such as
    effort are not recorded, and so are never named.
    """
    from ..journal.cache_misses import CacheWatch
    from ..journal.spending import spending

    names = list(dict.fromkeys(map(_group, by)))
    start = since.timestamp() if since and since.year > 1970 else 0
    caches = CacheWatch()
    project = root if here else None
    groups, everything = await spending(journal, names, start, project, caches, tenancy)
    missing = caches.missing()
    keys = sorted(groups, key=lambda key: (key[0] * (names[0] == "day"), -groups[key].cost, key))
    if as_json:
        rows = [dict(zip(names, key, strict=True)) | _figures(groups[key]) for key in keys]
        misses = [
            {"session": id, "asks": each.chances, "misses": each.misses, "causes": each.causes}
            for id, each in missing.items()
        ]
        print_json({"rows": rows, "total": _figures(everything), "cache_misses": misses})
        return
    heading = [*map(_heading, names), "Asks", "Tokens in", "Cached", "Tokens out", "Cost"]
    last = ("Total", *[""] * (len(names) - 1))
    totals = [*((key, groups[key]) for key in keys), (last, everything)]
    table = [heading, *([*key, *_cells(total)] for key, total in totals)]
    if any(total.savings for _, total in totals):
        saved = ["Saved", *(str(Money(total.saved)) for _, total in totals)]
        table = [[*row, cell] for row, cell in zip(table, saved, strict=True)]
    print_table(table, numbers=len(table[0]) - len(names))
    for line in [*_savings(everything), *_misses(missing)]:
        click.echo(printable(line))


def _group(typed: str) -> str:
    """In lower case, except for a label's name."""
    kind, colon, label = typed.partition(":")
    return kind.lower() + colon + label


def _heading(group: str) -> str:
    return group.partition(":")[2] or group.title()


def _savings(total: Total) -> list[str]:
    parts = [f"{Money(amount)} by {means}" for means, amount in total.savings.items()]
    return ["", f"Saved against list price: {', '.join(parts)}."] if parts else []


def _misses(missing: dict[str, CacheRecord]) -> list[str]:
    lines = [f"In session {id}, {record}." for id, record in missing.items()]
    if len(lines) > _SESSIONS_NAMED:
        lines[_SESSIONS_NAMED:] = [f"And in {len(lines) - _SESSIONS_NAMED:,} more: see --json."]
    return ["", *lines] if lines else []


def _figures(total: Total) -> dict[str, Any]:
    return {
        "asks": total.asks,
        "cost": float(Money(total.cost)),
        "up_to": float(Money(total.up_to)),
        "saved": float(Money(total.saved)),
        "saved_on_rates": float(Money(total.saved_on_rates)),
        "saved_by_clearing": float(Money(total.saved_by_clearing)),
        "unpriced_asks": total.unpriced,
        "input_tokens": total.usage.input,
        "cached_tokens": total.usage.cache_read,
        "output_tokens": total.usage.output,
    }


def _cells(total: Total) -> list[str]:
    usage = total.usage
    cost = show_spend(Money(total.cost + total.up_to), Money(total.up_to))
    if total.unpriced:
        cost = "unknown" if total.unpriced == total.asks else f"{cost} + unknown"
    return [*(f"{n:,}" for n in (total.asks, usage.input, usage.cache_read, usage.output)), cost]
