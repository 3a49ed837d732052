"""What `norma cost` and the inspector say was saved, and why a cache keeps missing."""

import json

import pytest
from click.testing import CliRunner

from norma import Agent, Price, Usage
from norma.cli.main import norma as command
from norma.journal.cache_misses import CacheWatch
from norma.journal.facts import Asked, Branched, Prepared, Rewritten, Settled
from norma.journal.opening import open_journal
from norma.journal.owners import Tenancy
from norma.journal.spending import Total
from norma.testing import Ending, Scripted
from norma.web.session import export
from norma.web.spend import spend

PRICE = Price(input=10, output=50, cache_read=1, cache_write=12.5)
WRITE = Usage(10_000, 100, cache_write=10_000)
READ = Usage(10_000, 100, cache_read=10_000)
PLAIN = Usage(10_000, 100)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "j.db"


def cost(file, *words):
    words = ["cost", "--journal", str(file), *words]
    return CliRunner().invoke(command, words, catch_exceptions=False).output


def chat(file, id, usages, system="Be brief."):
    for n, usage in enumerate(usages):
        model = Scripted(["Hi.", Ending(usage=usage)], price=PRICE)
        Agent(model, system=system.format(n), journal=file).session(id).run_sync("Go.")


def test_cost_shows_savings_and_losses(file):
    chat(file, "warm", [WRITE, READ, READ])
    chat(file, "once", [WRITE])
    report = json.loads(cost(file, "--by", "session", "--json"))
    assert {row["session"]: row["saved"] for row in report["rows"]} == {
        "warm": 0.155,
        "once": -0.025,
    }
    assert report["cache_misses"] == []
    heading, _, once, total, _, summary = cost(file, "--by", "session").splitlines()
    assert [line.split()[-1] for line in (heading, once, total)] == ["Saved", "-$0.025", "$0.13"]
    assert summary.startswith("Saved against list price: $0.13 by caching")


def test_an_ask_recorded_with_no_list_cost_shows_no_saving():
    total = Total()
    total.add(Settled("a", 15_000, True, READ))
    assert (total.saved, total.savings) == (0, {})


def test_clearing_is_totalled_apart():
    total = Total()
    for id in "ab":
        total.add(Settled(id, 15_000, True, READ, cleared=700, list_cost=105_000))
    assert total.savings == {"caching and batches": 180_000, "clearing": 1400}
    assert total.saved == 181_400


def test_cost_names_the_session_and_the_line(file):
    chat(file, "clock", [WRITE] * 4, system="Be brief.\nIt is {} o'clock.")
    said = "3 of 3 asks missed the cache: the system prompt changed at line 2 (3)."
    assert cost(file).splitlines()[-1] == f"In session clock, {said}"
    assert json.loads(cost(file, "--json"))["cache_misses"][0]["misses"] == 3
    assert "missed" not in cost(file, "--since", "2999-01-01")
    assert "missed" not in cost(file, "--here", "--dir", str(file.parent))


async def test_the_inspector_shows_both(file):
    chat(file, "<clock>", [WRITE] * 4, system="It is {} o'clock.")
    journal = open_journal(file)
    report = await spend(journal, 7, "model", Tenancy())
    for page in (await export(journal, ["<clock>"]), str(report.body)):
        assert "<strong>-$0.10</strong>" in page and "<clock>" not in page
        assert "3 of 3 asks missed the cache: the system prompt changed at line 1" in page


def watched(usages, between=lambda n: [], model=lambda n: "m", gap=1):
    watch = CacheWatch()
    for n, usage in enumerate(usages):
        asked = Asked(f"a{n}", model(n), 0, 100)
        for fact in (*between(n), asked, Settled(asked.ask, 0, True, usage)):
            watch.add("s", n * gap, fact)
    return {id: dict(record.causes) for id, record in watch.missing().items()}.get("s")


def with_tools(tools):
    return {"between": lambda n: [Prepared(f"d{n}", "Hi.", tuple(tools(n)))]}


A, B = {"name": "a"}, {"name": "b"}


@pytest.mark.parametrize(
    ("options", "causes"),
    [
        (with_tools(lambda n: [A, B | {"description": f"{n}"}]), {"the tool b changed": 4}),
        (
            with_tools(lambda n: [A, B][: 1 + n % 2]),
            {"the tool b was added": 2, "the tool b was removed": 2},
        ),
        (with_tools(lambda n: [A, B] if n % 2 else [B, A]), {"the order of the tools changed": 4}),
        ({"model": lambda n: f"m{n}"}, {"the model changed": 4}),
        ({"between": lambda n: [Rewritten({})]}, {"earlier messages were cleared or shortened": 4}),
        ({"gap": 301}, {"a pause of over 5 minutes": 4}),
        ({}, {"nothing in the journal changed": 4}),
        ({"between": lambda n: [Branched(None, 1, 1)]}, None),
    ],
)
def test_each_cause_is_named(options, causes):
    assert watched([WRITE] * 5, **options) == causes


def test_the_hour_long_cache_outlives_a_short_pause():
    hour = Usage(10_000, 100, cache_write=10_000, cache_write_1h=10_000)
    assert watched([hour] * 4, gap=600) == {"nothing in the journal changed": 3}
    assert watched([hour] * 4, gap=3700) == {"a pause of over 60 minutes": 3}


def test_odd_misses_short_prompts_and_servers_with_no_cache_are_not_reported():
    changing = with_tools(lambda n: [A | {"description": f"{n}"}])
    assert watched([WRITE, *[READ] * 5] * 5) is None
    assert watched([Usage(500, 10)] * 5, **changing) is None
    assert watched([PLAIN] * 5, gap=1000) is None
    assert watched([PLAIN] * 5, **changing) == {"the tool a changed": 4}
