"""`norma doctor`."""

from __future__ import annotations

import difflib
import importlib.util
import os
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import click

from ..core.failures import Failure, ModelError
from ..core.text import printable
from ..system.extras import install_command
from .options import model_options, project_options

if TYPE_CHECKING:
    from ..host.cluster.status import QueueStatus
    from ..models.model import Model
    from .assembly import Flags

Finding = tuple[Literal["ok", "note", "FAIL"], str]

_PROGRAMS = {
    "git": "swarms and worktrees need it",
    "bash": "the Bash tool needs it",
    "rg": "searches are slower without ripgrep",
}
_EXTRAS = {
    "bedrock": "botocore",
    "vertex": "google.auth",
    "web": "html_to_markdown",
    "mcp": "mcp",
    "acp": "acp",
    "otel": "opentelemetry",
    "postgres": "psycopg",
    "cluster": "temporalio",
}


@click.command()
@model_options
@project_options
@click.pass_context
def doctor(ctx: click.Context, /, **given: Any) -> None:
    """Say which keys, models, sandbox and helper programs are usable. Nothing is spent.

    The exit code is 1 if the config, the model, or a server that is named cannot be used.
    """
    from .assembly import Flags

    failed = False
    for verdict, said in _findings(Flags.of(**given)):
        click.echo(f"{verdict:5} {printable(said)}")
        failed |= verdict == "FAIL"
    ctx.exit(int(failed))


def _findings(flags: Flags) -> Iterator[Finding]:
    from ..models.local import find_local
    from ..permissions import Sandbox
    from ..system.threads import run_blocking

    try:
        model = flags.make_model()
        yield from run_blocking(_model(model))
    except Failure as failure:
        yield "FAIL", str(failure)
    yield from _servers(flags)
    yield from _keys()
    if local := find_local():
        yield "ok", f"local models: {', '.join(local)}"
    else:
        yield "note", "no local model: start Ollama or llama-server, or set OLLAMA_HOST"
    problem = Sandbox.problem()
    yield ("note", problem) if problem else ("ok", "commands run in a sandbox")
    for program, why in _PROGRAMS.items():
        path = shutil.which(program)
        yield ("ok", f"{program}: {path}") if path else ("note", f"install {program}: {why}")
    for extra, module in _EXTRAS.items():
        if _is_installed(module):
            yield "ok", f"the {extra} extra is installed"
        else:
            yield "note", f"for {extra}: {install_command(extra)}"


def _servers(flags: Flags) -> Iterator[Finding]:
    """PostgreSQL, if the journal is there, and Temporal, if it is named or a cluster needs it."""
    from ..journal.opening import open_journal
    from ..system.threads import run_blocking

    queues: list[QueueStatus] = []
    try:
        place = flags.journal_place()
    except Failure:  # The config has been reported already.
        return
    try:
        if "://" in place:
            open_journal(place)  # This names the extra, if that is missing.
            from ..host.cluster.host import shared_journal
            from ..host.cluster.status import cluster_status

            journal = shared_journal(place)
            queues = run_blocking(cluster_status(journal))
            yield "ok", f"PostgreSQL answers at {journal.name}"
    except Failure as failure:
        yield "FAIL", str(failure)
    for queue in queues:
        said = f"workers of the queue {queue.name}: {len(queue.workers)}"
        yield "ok" if queue.workers else "note", said
    is_named = bool(os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE"))
    if (is_named or queues) and _is_installed("temporalio"):
        from ..host.cluster.temporal import Temporal

        try:
            yield "ok", f"{run_blocking(Temporal.connect(None))}, answers"
        except Failure as failure:
            yield "FAIL" if is_named else "note", str(failure)


async def _model(model: Model) -> list[Finding]:
    from ..models.listing import listed_names

    preset, _, endpoint = model.route
    found: Finding = "ok", f"{model.name} answers at {endpoint.shown}"
    try:
        listed = listed_names(await model.probe())
        if problem := _unlisted(model, listed):
            return [("FAIL", problem)]
    except ModelError as error:
        # A cloud has no free request on this host, and not every server lists its models.
        if error.status is None or (error.category == "auth" and not preset.cloud):
            return [("FAIL", str(error))]
        found = (
            "note",
            f"{endpoint.shown} answers, but only an ask can show that {model.name} works",
        )
    findings = [found]
    if left_out := model.route.codec.tuning.left_out:
        findings.append(("note", f"it takes no {' or '.join(left_out)}, so that is left out"))
    if model.terms.unlisted:
        findings.append(("note", f"give --price for {model.terms.unlisted}, to use a cost limit"))
    if (price := model.price) is None:
        findings.append(("note", "its price is unknown: give --price to use a cost limit"))
    else:
        rates = f"${price.input:g} in and ${price.output:g} out"
        findings.append(("ok", f"a million tokens cost {rates}"))
    if window := model.window or await model.ask_window():
        findings.append(("ok", f"its window is {window:,} tokens"))
    else:
        findings.append(("note", "its window is not known yet: --window sets it"))
    return findings


def _unlisted(model: Model, listed: list[str]) -> str | None:
    """What is wrong with the model's name, going by its provider's list."""
    from ..models.listing import is_among

    # llama-server takes any name, and Azure lists models where it is asked for deployments.
    if not listed or model.provider in ("llamacpp", "azure", "azure-chat"):
        return None
    if is_among(model.id, listed):
        return None
    nearest = difflib.get_close_matches(model.id, listed, n=3, cutoff=0)
    advice = model.current_models() or f"use one that it has, such as {', '.join(nearest)}"
    return f"{model.route.endpoint.shown} does not list {model.id}: {advice}"


def _keys() -> Iterator[Finding]:
    from ..models.routes import PRESETS

    names = dict.fromkeys(
        name for preset in PRESETS.values() if preset.listed_as for name in preset.key_variables
    )
    if given := [name for name in names if os.environ.get(name, "").strip()]:
        yield "ok", f"keys set: {', '.join(given)}"
    else:
        yield "note", f"no key is set: a hosted model needs one of {', '.join(names)}"


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False
