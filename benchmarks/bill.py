"""What the same work costs on Norma and on its peers, at a provider that bills by the cache rules.

    python benchmarks/bill.py --only norma [WORKLOAD ...]    # needs no peer
    scripts/bench bill [--saved FILE] [--chart FILE]         # installs the peers

A loopback server plays the model from a script, at $3 and $15 a million tokens. A cache read costs
a tenth of the input rate, a write 1.25 times, and a long-lived write twice. Pauses are skipped by
moving `time.time`. A peer is run at several settings, and its cheapest counts. Norma has none,
except in the rows that name one. A peer's trimming is shown apart, since what it drops is lost to
the model. The script never asks for a cleared result again. A client whose requests or answers are
wrong ends the benchmark.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from billing.report import PEERS, Comparison, chart, itemise, table
from billing.server import VENDORS
from billing.workloads import NAMES, build, original

CLIENTS = ["norma", *PEERS]


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(NAMES))
    add("--only", choices=CLIENTS, help="run one client, and itemise its bills")
    add("--requests", action="store_true", help="with --only, list each request's tokens")
    add("--vendor", choices=list(VENDORS), default="anthropic", help="default: anthropic")
    add("--seed", type=int, default=1, help="draws other sizes and pauses")
    add(
        "--saved",
        type=Path,
        metavar="FILE",
        help="keep the peers' bills here, as JSON, and reuse them; delete it after changing a "
        "workload, a billing rule or a peer",
    )
    add("--chart", type=Path, metavar="FILE", help="draw the ratios as SVG")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(NAMES):
        parser.error(f"there is no workload {unknown.pop()}: choose from {', '.join(NAMES)}")
    if options.chart and options.only:
        parser.error("--chart needs every client, so leave out --only")
    for path in filter(None, (options.saved, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no folder {path.parent}")
    return options


def measure(client, names, options):
    """Yield each workload's name and bills, from one process with no key and an empty home."""
    command = [sys.executable, "-m", "billing.worker", client, options.vendor, str(options.seed)]
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            [*command, *names],
            cwd=Path(__file__).parent,
            env={"HOME": home, "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
            stdout=subprocess.PIPE,
        ) as worker,
    ):
        for name in names:
            print(f"{client}: {name}", file=sys.stderr)
            line = worker.stdout.readline()
            if not line:
                sys.exit(f"{client} failed in {name}. `scripts/bench bill` installs the peers.")
            yield name, json.loads(line)


def bills(client, names, options):
    """By workload. Norma is measured every time, and a peer only where nothing is saved."""
    if client == "norma":
        # What Norma learns in one workload must not help it in the next.
        return dict(each for name in names for each in measure(client, [name], options))
    saved = {}
    if options.saved and options.saved.exists():
        saved = json.loads(options.saved.read_text())
    known = saved.setdefault(f"{client} {options.vendor} {options.seed}", {})
    missing = [name for name in dict.fromkeys(map(original, names)) if name not in known]
    for name, measured in measure(client, missing, options) if missing else []:
        known[name] = measured
        if options.saved:
            options.saved.write_text(json.dumps(saved))
    return {name: known[original(name)] for name in names}


def main():
    options = parse()
    names = options.workloads or list(NAMES)
    if options.vendor != "anthropic" and "items-batch" in names:  # Only its batches are billed.
        names.remove("items-batch")
    clients = [options.only] if options.only else CLIENTS
    taken = {client: bills(client, names, options) for client in clients}
    rows = [
        Comparison(build(name, options.seed), {client: taken[client][name] for client in clients})
        for name in names
    ]
    if options.only:
        print(itemise(rows, options.only, each_request=options.requests))
    else:
        print(table(rows))
    if options.chart:
        options.chart.write_text(chart(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
