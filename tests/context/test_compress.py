"""The model compresses its own conversation, and the archives keep what it replaced."""

import json
import re
import stat

import pytest
from provider import WIRES, Reply

from norma import Agent, Budget, Compress, Message, OutOfTurns, Permissions, SetupError, tool
from norma.core.messages import Text, ToolCall
from norma.testing import Scripted, call
from norma.tools import coding_tools

TASK = "Audit each page of the ledger."
SUMMARY = "The pages in this range were read, and all their sums were found to be right."


@tool(read_only=True)
async def page(n: int, size: int = 3000) -> str:
    return f"Page {n} ``` {'x' * size} end of {n}."


@tool(read_only=True)
async def plan_get() -> str:
    return "The plan."


def pages(count):
    return [call("page", n=n) for n in range(1, count + 1)]


def compress(*ranges):
    content = [{"startId": start, "endId": end, "summary": SUMMARY} for start, end in ranges]
    return call("Compress", content=content, topic="Pages")


@pytest.fixture
def archives(tmp_path):
    return tmp_path / "archives"


@pytest.fixture
def agent(tmp_path, archives):
    (tmp_path / "project").mkdir()

    def make(model, tools=(), **options):
        return Agent(
            model if not isinstance(model, list) else Scripted(*model, window=20_000),
            tools=[page, plan_get, *tools],
            root=tmp_path / "project",
            compaction=Compress(archives, protected=["PLAN_*"]),
            **{"budget": Budget(turns=1000)} | options,
        )

    return make


def ids(messages):
    tags = (re.match(r'<(?:ref|block) id="m?0*(\w+)"', each.text) for each in messages)
    return " ".join(tag[1] for tag in tags if tag)


async def test_a_range_becomes_a_block_and_an_archive_that_the_model_can_read(agent, archives):
    path = archives / "s/tier1/b1_m00002-m00004.md"
    steps = [*pages(6), compress(("M00004", "m2")), call("Read", file_path=str(path)), "Done."]
    read = [each for each in coding_tools() if each.name == "Read"]
    a = agent(steps, read, permissions=Permissions("plan"))
    result = await a.session("s").run(TASK)
    assert ids(result.messages) == "1 b1 5 6 7 8 9" and result.messages[0].text == TASK
    assert result.messages[2].text.endswith(f'archive="{path}"/>\nPages\n\n{SUMMARY}')
    assert result.calls[0].text.endswith("end of 1.") and "Page 3" in result.calls[-1].text
    text = path.read_text()
    assert all(f"````\n{each.text}\n````" in text for each in result.calls[:3])
    assert "range: m00002-m00004\nmessage_count: 6\n" in text and "Page 4" not in text
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_the_task_recent_turns_and_protected_tools_stay(agent):
    steps = [*pages(2), call("plan_get"), *pages(3), compress(("m1", "m7")), "Done."]
    result = await agent(steps).run(TASK)
    assert ids(result.messages) == "1 b1 4 7 8"
    assert result.calls[-1].text.endswith("m00001, m00004, m00007.")


async def test_the_latest_prompt_stays_in_a_range_and_an_earlier_one_goes(agent):
    steps = [*pages(1), "A.", *pages(1), "B.", *pages(3), compress(("m1", "m8")), "C."]
    session = agent(steps).session()
    for prompt in ("First.", "Second.", "Third."):
        result = await session.run(prompt)
    said = [m.text for m in result.messages if m.role == "user" and not m.synthetic and m.text]
    assert said == ["First.", "Third."]


async def test_blocks_merge_by_tiers(agent, archives):
    steps = [
        *pages(8),
        compress(("m2", "m3"), ("m4", "m4"), ("m5", "m6")),
        compress(("b1", "b2")),
        compress(("b4", "m7")),  # Only the lowest tier is taken.
        compress(("b4", "b5")),
        compress(("b6", "b6")),
        "Done.",
    ]
    result = await agent(steps).session("s").run(TASK)
    assert "higher tier): b4." in result.calls[-3].text and "last tier" in result.calls[-1].text
    assert ids(result.messages).startswith("1 b6 8 9")
    top = (archives / "s/tier3/b6_m00002-m00007.md").read_text()
    assert "- b4\n- b5\n" in top and str(archives / "s/tier2/b5_m00005-m00007.md") in top


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        (compress(("m2", "m5")), "m00002 is already compressed, in b1"),
        (compress(("m4", "m99")), "There is no m00099: the last ref is m00008; the blocks are b1"),
        (compress(("four", "m5")), "'four' is not an id"),
        (compress(("m8", "m8")), "recent or protected"),
        (call("Compress", startId="m4", endId="m5", summary="Short."), "50 to 20,000"),
        (call("Compress", startId="m4", endId="m4", summary="long " * 900), "save no room"),
        (call("Compress", content="nothing"), '{"content": [{"startId"'),
        (call("Compress", content=[{"startId": "m4"}]), '{"content": [{"startId"'),
    ],
)
async def test_a_bad_range_changes_nothing_and_the_model_hears_why(agent, asked, why):
    result = await agent([*pages(6), compress(("m2", "m3")), asked, "Done."]).run(TASK)
    assert result.calls[-1].status == "error" and why in result.calls[-1].text
    assert ids(result.messages) == "1 b1 4 5 6 7 8 9"


async def test_of_overlapping_ranges_or_two_calls_the_first_counts(agent):
    both = [compress(("m3", "m5"), ("m2", "m3")), compress(("m5", "m5"))]
    result = await agent([*pages(6), both, "Done."]).run(TASK)
    assert ids(result.messages) == "1 b1 4 5 6 7 8"
    assert "overlaps" in result.calls[-2].text and "one call" in result.calls[-1].text


ENTRY = json.dumps({"startId": "m2", "endId": "m3", "summary": f"{SUMMARY} {{a,}}"})


@pytest.mark.parametrize(
    "content",
    [
        f"[{ENTRY}]",
        f'```json\n{{"content": [{ENTRY},]}}\n```',
        [ENTRY],
        f"[{ENTRY[:-1]},}}]",
        ENTRY.replace("read, ", "read,\n"),
        ENTRY[:-1],
        f"[{ENTRY}, {ENTRY[:60]}",
        ENTRY.replace("Id", "Ref"),
    ],
)
async def test_sloppy_input_is_repaired(agent, content):
    asked = ToolCall("", "Compress", {"content": content})
    result = await agent([*pages(4), asked, "Done."]).run(TASK)
    assert "repaired" in result.calls[-1].text and ids(result.messages) == "1 b1 4 5 6"
    assert result.messages[2].text.endswith("right. {a,}")


class Worker:
    """Reads pages. If it `obeys`, it compresses what each nudge offers."""

    def __init__(self, provider, turns, obeys, size):
        provider.answer, provider.keeps_requests = self, False
        self.turns, self.obeys, self.size = turns, obeys, size
        self.read = self.nudges = 0

    def __call__(self, body):
        assert body["tools"] and TASK in str(body["messages"][:2])
        offers = re.findall(r"([mb]\d+) to ([mb]\d+) \(", str(body["messages"][-1]))
        self.nudges += bool(offers)
        if offers and self.obeys:
            return Reply(calls=[("Compress", compress(*offers).input)])
        self.read += 1
        if self.read > self.turns:
            return "Done."
        return Reply(calls=[("page", {"n": self.read, "size": self.size})])


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    ("window", "turns", "size", "obeys"),
    [
        (16_000, 150, 3000, True),
        (4000, 40, 600, True),
        (4000, 60, 600, False),
        (4000, 5, 25_000, False),
        (1_000_000, 12, 29_000, True),
    ],
)
async def test_a_long_run_fits_and_loses_no_result(
    provider, agent, archives, caplog, wire, window, turns, size, obeys
):
    provider.window, worker = window, Worker(provider, turns, obeys, size)
    result = await agent(provider.model(wire, window=window)).run(TASK)
    assert result.text == "Done." and "overflow" not in caplog.text
    archived = "".join(path.read_text() for path in archives.rglob("*.md"))
    shown = str(result.messages)
    for n in range(1, turns):
        assert f"Page {n} ``` {'x' * size} end of {n}." in archived + shown
    assert ("with no summary. The last calls" in archived) is not obeys
    assert worker.nudges <= turns * 2 / 3
    assert window != 16_000 or list(archives.glob("*/tier2/*.md"))


async def test_an_overflow_of_an_unknown_window_is_survived(provider, agent):
    provider.window = 6000
    Worker(provider, 30, False, 2000)
    assert (await agent(provider.model()).run(TASK)).text == "Done."


async def test_a_long_history_from_elsewhere_gets_refs_and_fits(provider, agent):
    provider.window = 4000
    Worker(provider, 1, False, 10)
    history = [Message("user", (Text(TASK),))]
    for n in range(30):
        history += [Message("assistant", (Text(f"{n} " * 500),)), Message("user", (Text("On."),))]
    result = await agent(provider.model(window=4000)).run("Finish.", history=history)
    assert "Finish." in [each.text for each in result.messages] and "b1" in ids(result.messages)


async def test_a_compression_survives_a_stop_and_an_archive_that_cannot_be_written(
    agent, archives, tmp_path
):
    def session(*steps):
        return agent(list(steps), journal=tmp_path / "j.db").session("../Odd id")

    with pytest.raises(OutOfTurns):
        await session(*pages(4), compress(("m2", "m3"))).run(TASK, budget=Budget(turns=5))
    blocked = session()
    archives.write_text("in the way")
    with pytest.raises(SetupError, match="archive cannot be written"):
        await blocked.resume(budget=Budget(turns=9))
    assert ids(await blocked.messages()) == "1 2 3 4 5"
    archives.unlink()
    assert ids((await session("Done.").resume()).messages) == "1 b1 4 5 6"
    assert len(list(archives.glob("*/tier1/*.md"))) == 1


async def test_a_fork_reads_the_archives_of_its_source_and_no_others(agent, archives):
    read = [each for each in coding_tools() if each.name == "Read"]
    reads = [call("Read", file_path=f"{archives}/{s}/tier1/b1_m00002-m00003.md") for s in "ab"]
    steps = [*pages(4), compress(("m2", "m3")), "Done."] * 2 + [reads, "Done."]
    a = agent(steps, read, permissions=Permissions("dontAsk"))
    for id in "ab":
        await a.session(id).run(TASK)
    result = await (await a.session("a").fork()).run("Look back.")
    assert [each.status for each in result.calls] == ["ok", "denied"]


async def test_an_archive_is_never_written_over(agent, archives):
    again = [compress(("m2", "m3")), "Done."]
    session = agent([*pages(4), *again, *again]).session("s")
    await session.run(TASK)
    await session.rewind(4)
    assert ids((await session.run("Once more.")).messages).startswith("1 b2 4")
    assert len(list(archives.glob("s/tier1/*.md"))) == 2


def test_a_wrong_setting_is_named():
    with pytest.raises(SetupError, match=r"Compress\(archive_folder\)"):
        Agent(Scripted(), compaction="compress")


async def test_deleting_a_session_erases_the_archives_that_no_fork_shares(agent, archives):
    steps = [*pages(4), compress(("m2", "m3")), "Done."]
    a = agent([*steps, *steps, *pages(4), compress(("m7", "m8")), "Done."])
    alone, source = a.session("alone"), a.session("source")
    await alone.run(TASK)
    await source.run(TASK)
    fork = await source.fork()
    await source.run("More.")
    assert len(list(archives.rglob("*.md"))) == 3
    await alone.delete()
    await source.delete()
    assert [each.name for each in archives.iterdir()] == ["source"]
    assert [each.name for each in archives.rglob("*.md")] == ["b1_m00002-m00003.md"]
    (archives / "source/mine.txt").touch()
    await fork.delete()
    assert [each.name for each in archives.rglob("*.*")] == ["mine.txt"]
