"""The `norma` command. Each subcommand loads only when it is used."""

import gc
import importlib
import os
import sys
import threading
from typing import Any

import click

from ..core.failures import Failure
from .options import agent_options

COMMANDS = {
    "completion": ("chat.shells:completion", "Print the script for Tab completion in a shell."),
    "acp": ("acp:acp", "Serve the agent to an editor, over ACP."),
    "acp-dump": ("acp:acp_dump", "Show what an ACP agent offers."),
    "acp-repl": ("acp:acp_repl", "Talk to an ACP agent."),
    "budget": ("budget:budget", "Set and see caps that many processes share."),
    "cap": ("cap:cap", "Run any program with a cap on its model bill."),
    "cluster": ("cluster:cluster", "See a cluster, move into one, or start its servers here."),
    "cost": ("cost:cost", "Add up what was spent, by day, model, session or project."),
    "demo": ("demo:demo", "Watch an agent fix a test, and a budget stop another."),
    "doctor": ("doctor:doctor", "See which keys, models and programs are usable."),
    "goal": ("goal:goal", "Have the host repeat work until it is verified."),
    "init": ("init:init", "Write a project's config, and start its backlog."),
    "jobs": ("jobs:jobs", "Queue, follow and steer the host's jobs."),
    "keys": ("keys:keys", "Make and revoke the keys of `norma proxy`."),
    "lang": ("lang:lang", "Check, test and run µNorman programs."),
    "loop": ("run:loop", "Work through the backlog, several tasks at once."),
    "map": ("map.command:map_rows", "Ask about each row of a CSV or JSONL file."),
    "mcp": ("mcp:mcp", "Serve the backlog to MCP clients."),
    "mcp-dump": ("mcp_dump:mcp_dump", "Show what an MCP server offers."),
    "permissions": ("permissions:permissions", "See which rule decides a call."),
    "plan": ("plan:plan", "Talk a goal into an epic, features and tasks."),
    "proxy": ("proxy:proxy", "Hold a team's provider keys, and cap each person's bill."),
    "prune": ("runs:prune", "Remove all runs of tasks, and the branches that landed."),
    "run": ("run:run", "Work on one task, and land it if its checks pass."),
    "runs": ("runs:runs", "See and remove the runs of tasks."),
    "serve": ("serve:serve", "Serve the project's tools over MCP, and work its jobs."),
    "sessions": ("sessions:sessions", "List, search, fork, rewind, export and answer sessions."),
    "swarm": ("run:swarm", "Let roles work on an epic, and hand tasks over."),
    "tasks": ("tasks:tasks", "Add, list, link and close the backlog's tasks."),
    "trust": ("trust:trust", "Let this project's config take effect."),
    "ui": ("ui:ui", "Open a page of sessions, spend and approvals, and a playground."),
    "worker": ("worker:worker", "Work a cluster's jobs, together with other machines."),
}
"""Each name's module and attribute, and its line in the help."""

EXIT_CODES = {
    "bad_setup": 2,
    "model_error": 3,
    "over_budget": 4,
    "timeout": 5,
    "max_turns": 6,
    "invalid": 7,
    "refused": 8,
    "prompt_too_long": 9,
    "blocking_limit": 9,
    "image_error": 10,
    "needs_approval": 11,
    "stuck": 12,
    "hook_stopped": 13,
    "stop_hook_prevented": 14,
    "session_busy": 15,
    "journal_error": 16,
    "aborted_streaming": 130,
    "aborted_tools": 130,
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            from ..core.text import choices

            hint = f'for a task, write norma -p "{cmd_name}"'
            ctx.fail(
                f"{cmd_name!r} is not a command: {choices(cmd_name, sorted(COMMANDS))} ({hint})"
            )
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"norma.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, COMMANDS[name][1]) for name in sorted(COMMANDS)])


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "-p",
    "--prompt",
    is_flag=False,
    flag_value="",
    metavar="PROMPT",
    help="Do one task and exit. Piped input is added to it.",
)
@agent_options
@click.option("--verify", multiple=True, metavar="COMMAND", help="Work until this command passes.")
@click.option("--resume", metavar="ID", help="Go on in this session.")
@click.option(
    "-c", "--continue", "latest", is_flag=True, help="Go on in this project's last session."
)
@click.option("--json", "as_json", is_flag=True, help="Print events as JSON lines.")
@click.option("--debug", is_flag=True, help="Log what Norma does, and show tracebacks.")
@click.option("--trace", is_flag=True, help="--debug, and every ACP and MCP message.")
@click.version_option(package_name="norma-agent", message="norma %(version)s")
@click.pass_context
def norma(ctx: click.Context, /, **flags: Any) -> None:
    """Run AI agents inside limits that hold: money, time, permissions and an answer's shape.

    With no command this opens a chat in the current project, and with -p it does one task.
    """
    if flags.pop("debug") | flags.pop("trace"):
        import logging

        logging.basicConfig(format="%(name)s: %(message)s")
        logging.getLogger("norma").setLevel(logging.DEBUG)
    if ctx.invoked_subcommand is None:
        _load_http_meanwhile()
        way = "chat" if flags["prompt"] is None else "task"
        importlib.import_module(f"norma.cli.{way}").start(**flags)
    elif flags["prompt"] is not None:
        ctx.fail(
            f"-p does not go with the command {ctx.invoked_subcommand}: quote the whole prompt"
        )


def _load_http_meanwhile() -> None:
    """aiohttp reads every root certificate as it loads, which another core can do."""
    import asyncio  # noqa: F401 - its modules import one another, so one thread must load them all.

    threading.Thread(target=importlib.import_module, args=["aiohttp"]).start()


def main() -> None:
    """Run the command line and exit. A failure is printed, with its code from `EXIT_CODES`."""
    # Loading makes many objects and no garbage, so frequent collections would only cost time.
    gc.set_threshold(100_000, 20, 100)
    try:
        code = norma.main(prog_name="norma", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as bare:
        bare.show()
        code = bare.exit_code
    except click.ClickException as error:
        code = _report(error.format_message(), error.exit_code)
    except Failure as failure:
        code = _report(str(failure), EXIT_CODES.get(failure.reason, 1))
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    except OSError as error:
        code = _report(str(error), 1)
    sys.exit(code if isinstance(code, int) else 0)


def _report(message: str, code: int) -> int:
    from ..core.text import printable

    if "--debug" in sys.argv:
        import traceback

        traceback.print_exc()
    click.echo(f"norma: {printable(message)}", err=True)
    return code
