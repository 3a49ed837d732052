"""µNorman's speed: recursion against CPython, workflows at two sizes, and start-up.

Run it with `python benchmarks/lang.py`.
"""

import io
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from norma.cli.lang import lang

EXAMPLE = Path(__file__).parent.parent / "examples/lang/triage.nrm"
FIB = "(define fib (n) (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2)))))"
DOWN = "(define down (n) (if (= n 0) 0 (+ 1 (down (- n 1)))))"
ASKING = """(grant m (model))
(val question (list (Message [role User] [content "A number?"])))
(define one (_) (ask m Num question 'one))"""


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def seconds(job, runs=3):
    """The least processor time of several runs, so that other work on the machine counts less."""
    times = []
    for _ in range(runs):
        started = time.process_time()
        job()
        times.append(time.process_time() - started)
    return min(times)


def run(text):
    """Read, check, compile and run a program as the command does. Its tests must pass."""
    with tempfile.NamedTemporaryFile("w", suffix=".nrm") as file, redirect_stdout(io.StringIO()):
        file.write(text)
        file.flush()
        try:
            lang(["test", file.name])
        except SystemExit as end:
            assert not end.code


def written_out(n):
    steps = " ".join(f"[s{i} (+ s{i - 1} 1)]" for i in range(1, n))
    return f"(check-expect (workflow ([s0 1] {steps}) s{n - 1}) {n})"


def scripted(n, test):
    entries = " ".join(f'(reply "1") (latency {1 + i % 7}s)' for i in range(n))
    return f"{ASKING} (script s [one {entries}]) (under ([script s] [cost $1000]) {test})"


WORKFLOWS = {
    "steps written out in one workflow": written_out,
    "steps in nested par": lambda n: (
        "(define fan (n) (if (= n 0) 0 (let* ([p (par 1 (fan (- n 1)))]) (+ (. p fst) (. p snd)))))"
        f"(check-expect (fan {n // 2}) {n // 2})"
    ),
    "asks in par-map": lambda n: scripted(
        n, f"(check-expect (sum (par-map one (range 0 {n}))) {n})"
    ),
}


def start_up():
    command = [Path(sys.executable).with_name("norma"), "lang", "test", EXAMPLE]
    times = []
    for _ in range(15):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main():
    plain = seconds(lambda: fib(27), 5)
    ours = seconds(lambda: run(f"{FIB} (check-expect (fib 27) 196418)"), 5)
    print(f"fib 27: {ours:.3f}s, {ours / plain:.1f} times CPython's {plain:.3f}s")
    deep = seconds(lambda: run(f"{DOWN} (check-expect (down 1000000) 1000000)"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"recursion a million deep: {deep:.2f}s, {megabytes:.0f} MB")
    for name, program in WORKFLOWS.items():
        small, large = (seconds(partial(run, program(n)), 2) for n in (10_000, 100_000))
        print(
            f"{name}: 10,000 in {small:.2f}s, 100,000 in {large:.2f}s ({large / small:.1f} times)"
        )
    print(f"norma lang test {EXAMPLE.name}: {start_up() * 1000:.0f} ms")


if __name__ == "__main__":
    main()
