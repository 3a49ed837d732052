"""`norma cap`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..core.failures import Failure, SetupError

if TYPE_CHECKING:
    from ..core.result import Result
    from ..protocols.proxy.network import NetworkKind
    from ..protocols.proxy.pricing import Rates
    from ..protocols.proxy.program import CappedProgram
    from .assembly import Flags

Command = TypeVar("Command", bound=Callable[..., Any])


def rate_options(command: Command) -> Command:
    """Give a command the options that `rates_of` reads."""
    price = click.option(
        "--price",
        "prices",
        multiple=True,
        metavar="[MODEL=]IN,OUT",
        help="Dollars a million tokens, for one model or all, over the price table. It may be "
        "repeated.",
    )
    window = click.option(
        "--window",
        type=int,
        metavar="TOKENS",
        help="The models' context window, where it is not listed or --price is given.",
    )
    vouch = click.option(
        "--vouch",
        "--allow-field",
        "vouched",
        multiple=True,
        metavar="NAME",
        help="A field, tool or path that is refused, and that adds no cost. It may be repeated.",
    )
    return price(window(vouch(command)))


def rates_of(flags: Flags, prices: tuple[str, ...], vouched: tuple[str, ...]) -> Rates:
    """What the user says of costs, over the price table."""
    from ..protocols.proxy.pricing import ANY_MODEL, Rates
    from .assembly import read_price

    pairs = (each.rpartition("=") for each in (*filter(None, [flags.price]), *prices))
    priced = {model.strip() or ANY_MODEL: read_price(price) for model, _, price in pairs}
    return Rates(priced, flags.window, vouched)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--cost", metavar="DOLLARS", help="The most to spend, such as 2.")
@click.option(
    "--time",
    metavar="SPAN",
    help="The longest to run, such as 30min. It is then told to end, and killed two seconds later.",
)
@click.option("--budget", metavar="NAME", help="A named budget to draw on.")
@rate_options
@click.option(
    "--network",
    "network_kind",
    type=click.Choice(["private", "open"], case_sensitive=False),
    help="Whether HTTPS_PROXY is its only way out. [default: open for a known agent, else private]",
)
@click.option("--journal", metavar="FILE|URL", help="Where asks and named budgets are kept.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def cap(
    command: tuple[str, ...],
    budget: str | None,
    prices: tuple[str, ...],
    vouched: tuple[str, ...],
    network_kind: NetworkKind | None,
    **given: Any,
) -> int:
    """Run COMMAND behind a proxy that keeps its model bill under a cap.

    Give --cost, --budget or both. The program keeps your terminal, input and output. On Linux,
    whatever it started ends with it.

    The exit code is the program's. But it is 4 if an ask was refused for lack of money, a reply
    was cut by the cap, or a reply billed more than was held. It is 5 at the deadline.
    """
    import asyncio
    from contextlib import nullcontext

    from ..budgets.budget import Budget
    from ..protocols.proxy.agents import is_known_agent
    from ..protocols.proxy.launch import CommandToCap
    from ..protocols.proxy.program import CappedProgram, ProgramExited
    from .assembly import Flags

    flags, env = Flags.of(**given, settings_only=True), dict(os.environ)
    if flags.cost is None and budget is None:
        raise SetupError("there is no cap: give --cost DOLLARS, or --budget NAME")
    if not is_known_agent(command):
        env |= _addresses_in_dotenv(flags, env)
    rates = rates_of(flags, prices, vouched)
    to_cap = CommandToCap(command, env, Path.cwd(), rates, network_kind)
    program = CappedProgram(to_cap, flags.given_budget(), flags.journal_place(), say)
    try:
        with nullcontext() if budget is None else Budget(name=budget):
            result = asyncio.run(program.run())
    except Failure as failure:
        if hasattr(failure, "result") and program.metered is not None:
            _report(program, failure.result, failure)
        if isinstance(failure, ProgramExited):
            return failure.code
        raise
    _report(program, result, None)
    return 0


def _addresses_in_dotenv(flags: Flags, env: Mapping[str, str]) -> dict[str, str]:
    """The providers' addresses that only the project's `.env` has.

    A script that loads that file keeps the proxy's address, and takes the key. So the proxy must
    forward to the server that the key is for.
    """
    from ..protocols.proxy.agents.base import env_file
    from ..protocols.proxy.upstreams import PROVIDERS, address_in, url_variables

    file = flags.project / ".env"
    written, found = env_file(file), {}
    for provider in PROVIDERS:
        if address_in(env, provider) or not address_in(written, provider):
            continue
        name = url_variables(provider)[0]
        address = address_in(flags.config.env, provider)
        if address is None:
            raise SetupError(
                f"{file} has an address for {provider}, but the folder is not trusted: run "
                f"`norma trust` to forward asks there, or export {name}"
            )
        found[name] = address
    return found


def _report(program: CappedProgram, result: Result[Any], failure: Failure | None) -> None:
    from ..core.money import Money, show_spend

    metered, proxied = program.metered, program.proxied
    assert metered is not None and proxied is not None
    for refusal in metered.refusals:
        say(f"refused: {refusal}")
    if refused := ", ".join(proxied.network.refused):
        say(f"refused: direct connections to {refused}, which would go around the cap")
    if proxied.agent == "claude" and "api.anthropic.com" in proxied.network.refused:
        say(
            "its WebFetch checks each domain there, unless skipWebFetchPreflight is in its settings"
        )
    if proxied.network.went_around:
        say(
            f"{program.name} tried to reach another machine without HTTPS_PROXY, which failed: if "
            "that was no model provider, give --network open"
        )
    for remark in metered.remarks:
        say(remark)
    if metered.cut is not None and metered.cut is not failure:
        say(str(metered.cut))
    if not (metered.passed or metered.refusals or metered.over_budget):
        say(
            f"{program.name} never used the proxy, so nothing that it spent was counted or capped: "
            "set it to use OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL"
        )
        return
    spend, limit = metered.gateway.state.run.spend, metered.gateway.scope.limit
    spent = f"spent {show_spend(Money(spend.counted), spend.up_to)}"
    if limit is not None:
        spent += f" of {limit}"
    tokens = f"{result.usage.input:,} tokens in, {result.usage.output:,} out"
    say(f"{spent} ({tokens}), session {result.session_id}")


def say(line: str) -> None:
    """Print a line of Norma's own, apart from the program's output."""
    from ..core.text import printable

    click.echo(f"norma: {printable(line)}", err=True)
