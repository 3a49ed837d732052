"""How commands print what they list: as a table, or as JSON."""

import sys
import time
from collections.abc import Sequence

import click
import msgspec

from ..core.text import printable

as_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    """Write a value to standard output as one line of JSON, in UTF-8."""
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_table(rows: Sequence[Sequence[str]], numbers: int = 0) -> None:
    """Print rows in aligned columns, of which the last `numbers` are set to the right."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.ljust] * (len(widths) - numbers) + [str.rjust] * numbers
    lines = (
        "  ".join([pad(cell, n) for pad, cell, n in zip(pads, row, widths, strict=True)]).rstrip()
        for row in cells
    )
    click.echo("\n".join(lines))


def when(at: float) -> str:
    """A moment in local time, to the minute."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
