"""examples/workflow is killed twice in each run, and ends as if it had not been."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

STEPS = 99
"""An unbroken run takes so many."""
POINTS = random.Random(0).choices(range(1, STEPS), k=int(os.environ.get("CRASH_POINTS", 8)))
ANSWER = "Paid $90, as ana decided. arithmetic: Check that. policy: Check the. fraud: Look for."


def review(body):
    return " ".join(body["messages"][0]["content"].split()[:2]) + "."


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def test_it_ends_the_same_pays_once_and_repeats_no_finished_ask(kind, provider, tmp_path, request):
    provider.answer = review
    journal = request.getfixturevalue("postgres") if kind == "postgres" else tmp_path / "runs.db"
    program = [sys.executable, Path(__file__).with_name("killing.py")]
    points = [0, *POINTS]
    command = [*program, tmp_path, f"{provider.url}/v1", journal, *map(str, points)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.stderr
    sent = Counter(body["messages"][1]["content"] for body in provider.requests)
    reported = 0
    for number in range(len(points)):
        name = f"case-{number}"
        *asks, ended = map(json.loads, (tmp_path / f"{name}.log").read_text().splitlines())
        assert ended[:2] == ["ended", ANSWER]
        assert len((tmp_path / f"{name}.bank").read_text().splitlines()) == 1
        for at, (what, session) in enumerate(asks):
            assert what == "asked" or ["asked", session] not in asks[at:]
        assert 3 <= sent[f"Invoice {name}."] <= sum(what == "asked" for what, _ in asks)
        assert ended[2] <= 500_000
        assert number or ended[3] == STEPS
        reported += ended[2]
    assert provider.bill <= reported
