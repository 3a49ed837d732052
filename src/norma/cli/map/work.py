"""The job of `norma map`: find the rows that have no answer yet, and run them as one batch."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import Any

import click
import msgspec

from ...agent.agent import Agent
from ...agent.batches import Identity
from ...agent.run.request import answer_for
from ...budgets.budget import Budget
from ...core.failures import AtLimit, SetupError
from ...core.messages import Json
from ...core.money import Money
from ...core.text import clean, printable
from ..assembly import Flags
from .answers import AnswerFile, InputRow, with_keys
from .progress import RowProgress, dollars
from .rows import read_rows, read_text
from .template import PromptTemplate

_SCHEMA_WORDS = ("type", "properties", "enum", "const", "anyOf", "oneOf", "allOf", "$ref")


def start(given: dict[str, Any]) -> int:
    """Run the command with its flags. The exit code is 1 if any row failed.

    Raises:
        Failure: A flag or a file cannot be used, or the batch was stopped.
    """
    if given["output"] is None and not given["estimate"]:
        raise SetupError("say where the answers go, as in -o answers.jsonl")
    return asyncio.run(_RowsJob(given).run())


class _RowsJob:
    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        self._template = PromptTemplate(given["prompt"])
        self._rows = list(with_keys(read_rows(given["rows"], self._template, given["encoding"])))
        self._schema = _read_schema(given["schema"]) if given["schema"] is not None else None
        flags = Flags.of(**given)
        self._budget = _whole_budget(flags)
        self._agent = Agent(
            flags.make_model(),
            system=read_text(Path(flags.system)).strip() if flags.system else "",
            root=flags.config.root,
            journal=flags.journal_place(),
        )

    async def run(self) -> int:
        output: Path | None = self._given["output"]
        if output is None:
            click.echo(await self._estimate(self._rows))
            return 0
        identity = await Identity.of(self._agent, answer_for(self._schema))
        answers = AnswerFile(output, f"{identity.digest} {self._given['prompt']!a}")
        if self._given["estimate"]:
            click.echo(await self._estimate(self._left(answers.keys())))
            return 0
        self._check_model()
        with answers.opened() as answered:
            left = self._left(answered)
            others = len(answered) - (len(self._rows) - len(left))
            if others:
                note = f"{output} keeps {others:,} answers to rows that are not in the input."
                click.echo(printable(note), err=True)
            if left:
                click.echo(await self._estimate(left), err=True)
            with RowProgress(len(self._rows), len(self._rows) - len(left)) as progress:
                await self._answer(left, answers, progress, name=ascii(str(output.resolve())))
        if progress.totals.failed:
            click.echo("Run the same command again to retry the rows that failed.", err=True)
            return 1
        return 0

    def _check_model(self) -> None:
        """A missing key or price is reported once, and not for each row."""
        model = self._agent.model
        model.route  # noqa: B018
        if self._budget.limits.cost is not None:
            model.require_bound()

    def _left(self, answered: set[str]) -> list[InputRow]:
        return [row for row in self._rows if row.key not in answered]

    def _prompt(self, row: InputRow) -> str:
        return self._template.fill(row.values)

    async def _estimate(self, rows: list[InputRow]) -> str:
        estimate = await self._agent.estimate(rows, prompt=self._prompt, output=self._schema)
        text = f"{len(rows):,} rows to do, about {estimate.usage.input:,} tokens in"
        if not (estimate.items and estimate.cost.known):
            return f"{text}."
        each = estimate.usage.output // estimate.items
        text += f": about {dollars(estimate.cost)} at list price, if a reply takes {each} tokens."
        cap = self._budget.limits.cost
        if cap is not None and estimate.cost > Money(cap):
            text += f" The cap of {Money(cap)} may stop it early."
        return text

    async def _answer(
        self, rows: list[InputRow], answers: AnswerFile, progress: RowProgress, name: str
    ) -> None:
        items = self._agent.map(
            rows,
            output=self._schema,
            prompt=self._prompt,
            key=lambda row: row.key,
            concurrency=self._given["jobs"],
            budget=self._budget,
            batch=self._given["batch"],
            name=self._given["name"] or name,
        )
        async with aclosing(items):
            async for item in items:
                if item.result is not None:
                    cost = item.result.cost
                    answers.add(item.input, item.output, float(cost) if cost.known else None)
                elif not isinstance(item.error, AtLimit) or not item.error.scope:
                    progress.fail(item.input.number, item.error)
                progress.show(item.totals)


def _whole_budget(flags: Flags) -> Budget:
    """The usual limit on turns is for one conversation, and would end a file after 200 rows."""
    budget = flags.make_budget()
    budget.limits = msgspec.structs.replace(budget.limits, turns=None)
    return budget


def _read_schema(given: str) -> Json:
    is_inline = given.lstrip().startswith("{")
    source = "--schema" if is_inline else given
    text = clean(given) if is_inline else read_text(Path(given))
    try:
        schema = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise SetupError(f"{source} is not a JSON object: {error}") from None
    if not any(word in schema for word in _SCHEMA_WORDS):
        raise SetupError(
            f"{source} is not a JSON Schema, or one that any answer fits: write it like "
            '{"type": "object", "properties": {"urgent": {"type": "boolean"}}}'
        )
    return schema
