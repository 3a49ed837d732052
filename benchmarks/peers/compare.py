"""Run Norma beside other agent frameworks against a mock model, and compare what each costs.

Clients take turns, each in a new process, after the same warm-up. Figures are medians; CPU time
is the client's alone. A client whose text, tool calls, requests or database are wrong gets no
figure. The floor is bare aiohttp and msgspec, and does not count as a peer.
"""

import argparse
import dataclasses
import json
import os
import platform
import pstats
import sys
from importlib.metadata import distributions
from pathlib import Path

from measure import Bench, Failed, open_bench
from report import Samples, chart, summarise, table
from scenarios import CLIENTS, SCENARIOS, WITH_SQLITE


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    for flag, names in (("--scenarios", list(SCENARIOS)), ("--clients", list(CLIENTS))):
        add(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    add("--rounds", type=int, default=5, metavar="N", help="default: 5")
    add(
        "--tool",
        choices=("async", "sync", "mutating"),
        default="async",
        help="the tool that every client gets; mutating is async, and not read-only to Norma",
    )
    add("--tls", action="store_true", help="serve HTTPS, under a throwaway authority")
    add("--json", type=Path, metavar="FILE", help="save the figures and every reading")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios as SVG")
    add("--profile", type=Path, metavar="FILE", help="profile one client in one scenario instead")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds takes 1 or more")
    if options.profile and len(options.clients) * len(options.scenarios) > 1:
        parser.error("--profile takes one name in --clients and one in --scenarios")
    if options.chart and not (
        "norma" in options.clients and {*options.clients} - {"norma", "floor"}
    ):
        parser.error("--chart needs norma and a peer in --clients")
    for path in filter(None, (options.json, options.chart, options.profile)):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no folder {path.parent}")
    return options


def collect(bench: Bench, options: argparse.Namespace) -> tuple[Samples, dict[str, str]]:
    samples: Samples = {}
    failures = {}
    for name in options.scenarios:
        scenario = SCENARIOS[name]
        clients = [each for each in options.clients if each in WITH_SQLITE or not scenario.sqlite]
        samples[name] = taken = {client: [] for client in clients}
        # A scenario with no warm-up gets a round 0, which only fills the file cache.
        for round in range(1 if scenario.warm_up else 0, options.rounds + 1):
            print(f"{name}: round {round} of {options.rounds}", file=sys.stderr)
            for client in list(clients):
                try:
                    readings = bench.measure(client, name)
                    taken[client] += [readings] if round else []
                except Failed as failure:
                    failures[f"{client} in {name}"] = str(failure)
                    taken[client] = []
                    clients.remove(client)
            clients = clients[1:] + clients[:1]
    return samples, failures


def profile(bench: Bench, options: argparse.Namespace) -> None:
    try:
        bench.measure(options.clients[0], options.scenarios[0], options.profile)
    except Failed as failure:
        sys.exit(str(failure))
    pstats.Stats(str(options.profile)).sort_stats("tottime").print_stats(30)


def main() -> None:
    options = parse()
    with open_bench(tls=options.tls, tool=options.tool) as bench:
        if options.profile:
            return profile(bench, options)
        samples, failures = collect(bench, options)
    conditions = (
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"{os.cpu_count()} cores; {'HTTPS' if options.tls else 'HTTP'}; {options.tool} tool; "
        f"median of {options.rounds}"
    )
    print(conditions, table(samples, options.clients), sep="\n\n")
    for where, why in failures.items():
        print(f"\n{where} failed: {why.splitlines()[-1][:200]}")
    rows = summarise(samples)
    if options.json:
        record = {
            "conditions": conditions,
            "figures": [dataclasses.asdict(row) for row in rows],
            "failures": failures,
            "readings": samples,
            "versions": dict(sorted((each.name, each.version) for each in distributions())),
        }
        options.json.write_text(json.dumps(record, indent=2) + "\n")
    if options.chart:
        options.chart.write_text(chart(rows), encoding="utf-8")
    sys.exit(any(taken.get("norma") == [] for taken in samples.values()))


if __name__ == "__main__":
    main()
