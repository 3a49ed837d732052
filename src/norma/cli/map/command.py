"""The flags of `norma map`."""

from pathlib import Path
from typing import Any

import click

from ..options import model_options, project_options

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("map")
@click.argument("rows", type=_FILE)
@click.option(
    "-p", "--prompt", required=True, metavar="TEXT", help="Each {column} is filled in from the row."
)
@click.option("--schema", metavar="FILE", help="A JSON Schema for each answer, or the JSON itself.")
@click.option("-o", "--output", type=_FILE, help="The JSONL file to write, or to finish.")
@click.option("--cost", metavar="DOLLARS", help="The most to spend on the file, over all starts.")
@click.option("--batch", is_flag=True, help="Use the provider's batch API: cheaper, and slower.")
@click.option("--estimate", is_flag=True, help="Print the likely cost, and ask nothing.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1, 10_000), metavar="N", help="Rows at once. [default: 8]"
)
@click.option("--system", metavar="FILE", help="A system prompt.")
@click.option("--time", metavar="SPAN", help="The longest to work, over all starts, such as 8h.")
@click.option("--budget", metavar="NAME", help="Draw on this named budget too.")
@click.option("--name", metavar="NAME", help="A new one counts the spend from zero.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="Of ROWS, such as cp1252.")
@model_options
@project_options
def map_rows(**given: Any) -> int:
    """Ask the model about each row of a CSV or JSONL file, and write the answers as JSONL.

    Run it again to finish the file: no row is written or paid for twice. A row is known by its
    values, so ROWS may be sorted, cut down or added to in between. Equal rows each get a line. An
    edited row is a new one, and the line for its old values stays. An output with answers from
    another prompt, schema, system prompt, model or address is refused, and one that was deleted is
    written again from the journal. The spend is kept under the output's path unless --name is
    given, and the config's limits apply where the flags give none.

    In the prompt, {name} stands for that column's value, in any letter case. If it names no column,
    the whole row is added as JSON. Braces in a value, or around anything but a name, stay text, and
    {{word}} gives a literal {word}. The model has no tools.

    A name that ends in .jsonl, .ndjson or .json is read as one JSON object a line, and any other as
    CSV. The rows are held in memory, and a file over 1 GB is refused. Excel's plain CSV is often in
    cp1252, and its Unicode Text in utf-16.

    A CSV's delimiter is a comma, a semicolon, a tab or a bar, whichever the header has, or that of
    a sep= line. The header is the first row that has the prompt's columns, so a title may stand
    above it. Empty rows, empty columns and a data frame's unnamed index are skipped, and every
    other row is asked about, a row of totals too. Every value is text, so 007 stays 007. An
    unclosed quote, or a cell with no column, stops it before anything is asked.

    The exit code is 1 if a row failed, or that of the failure which stopped the whole batch.
    """
    from .work import start

    return start(given)
