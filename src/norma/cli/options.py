"""The flags that describe an agent, for every command that runs one."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_MODEL = [
    click.option(
        "-m", "-model", "--model", metavar="NAME", help="Such as anthropic:claude-sonnet-5-6."
    ),
    click.option("-provider", "--provider", metavar="NAME", help="For a model named without one."),
    click.option("--base-url", metavar="URL", help="The server, if not the provider's own."),
    click.option("--api-key", metavar="KEY", help="Safer in the provider's usual variable."),
    click.option("--price", metavar="IN,OUT", help="Dollars a million tokens, such as 3,15."),
    click.option("--window", type=int, metavar="TOKENS", help="The context window."),
]
_PROJECT = [
    click.option("--dir", "root", metavar="FOLDER", help="The project, if not the one you are in."),
    click.option("--profile", metavar="NAME", help="A profile of the config."),
    click.option("--config-dir", metavar="FOLDER", help="Read this folder's config too."),
    click.option("--trust", is_flag=True, help="Trust the project's config, this once."),
    click.option("--journal", metavar="FILE", help="Where sessions are recorded."),
]
_LIMITS = [
    click.option(
        "-system", "--system", metavar="FILE", help="A system prompt, in place of the usual one."
    ),
    click.option("--mode", metavar="MODE", help="default, acceptEdits, plan, auto or dontAsk."),
    click.option("-y", "-yes", "--yes", is_flag=True, help="Allow all that no deny rule forbids."),
    click.option("--allow", multiple=True, metavar="RULE", help="Such as 'Network(registries)'."),
    click.option("--deny", multiple=True, metavar="RULE", help="Such as 'Read(.env)'."),
    click.option("--env", multiple=True, metavar="NAME", help="Let commands have this secret."),
    click.option("--network", is_flag=True, help="Let sandboxed commands reach any host."),
    click.option("--provider-search", is_flag=True, help="Offer the provider's own web search."),
    click.option("--search-at-most", metavar="DOLLARS", help="Hold this for an ask's searching."),
    click.option("--cost", metavar="DOLLARS", help="The most to spend, such as 0.50."),
    click.option("--budget", metavar="NAME", help="Draw on this named budget too."),
    click.option("--time", metavar="SPAN", help="The longest to work, such as 10min."),
    click.option("--max-turns", type=int, metavar="N", help="0 for no limit. [default: 200]"),
]


def _adding(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


model_options = _adding(*_MODEL)
project_options = _adding(*_PROJECT)
agent_options = _adding(*_MODEL, *_PROJECT, *_LIMITS)
"""Pass what they collect to `assembly.Flags.of`."""
grace_option = click.option(
    "--grace",
    default="25s",
    metavar="SPAN",
    show_default=True,
    help="For calls that change things to end in, once it is told to stop.",
)
