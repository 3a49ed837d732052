"""`norma ui` in headless Chromium."""

import asyncio
import json
import re
import shlex
import subprocess
from contextlib import asynccontextmanager

import pytest
import pytest_asyncio
from orchestrator.yard import NORMA, ROLES, Yard, actor
from playwright.async_api import expect
from provider import Reply, Status
from web import browser, samples

from norma import Agent, Budget, Permissions, Subagent, Subagents, Waiting, tool
from norma.host import Goal, Host
from norma.journal.opening import open_journal, usual_place
from norma.journal.spending import spending
from norma.testing import Scripted, call
from norma.web.playground import runner
from norma.web.server import serving

pytestmark = [pytest.mark.real, pytest.mark.asyncio(loop_scope="module")]
expect.set_options(timeout=15_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def chromium():
    async with browser.chromium() as started:
        yield started


@pytest.fixture
def file():
    """The journal that commands use, in the scratch home."""
    return usual_place()


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve()


@asynccontextmanager
async def visiting(chromium, journal, root):
    """It fails on any script error, breach of the policy, or request to another place."""
    async with (
        serving(open_journal(journal), str(root)) as site,
        await chromium.new_context(base_url=site.url) as context,
    ):
        page, faults, own = await context.new_page(), [], (site.url, site.once, "file:", "data:")

        def logged(said):
            if said.type == "error" and "status of 400" not in said.text:
                faults.append(said.text)

        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", logged)
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        await page.goto(site.once)
        yield page
        assert not faults


@pytest_asyncio.fixture(loop_scope="module")
async def page(chromium, file, root):
    async with visiting(chromium, file, root) as page:
        yield page


@pytest.fixture
def yard(root, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-123")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Yard(root / "shop", provider)


async def norma(folder, *words, code=0):
    done = await asyncio.to_thread(
        subprocess.run, [*NORMA, *words], cwd=folder, capture_output=True, text=True, input=""
    )
    assert done.returncode == code, done.stderr
    return done.stdout


async def is_accessible(page):
    assert await browser.accessibility_faults(page) == []


async def open_all(page):
    await page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")


async def open_the_export(page, root):
    async with page.expect_download() as download:
        await page.click("text=Export")
    await (await download.value).save_as(root / "session.html")
    await page.goto((root / "session.html").as_uri())


def card(page, amount):
    return page.locator(".approval", has=page.get_by_text(str(amount), exact=True))


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def click_where_the_pointer_is(page):
    await page.mouse.down()
    await page.mouse.up()


async def test_the_card_under_the_pointer_stays_as_others_come_and_go(page, file, root):
    above = await samples.refunds(file, root, "above", 5)
    small = await samples.refunds(file, root, "small", 80)
    await page.set_viewport_size({"width": 1100, "height": 900})
    await page.goto("approvals")
    await card(page, 80).get_by_role("textbox").fill("half typed")
    await button(card(page, 80), "Approve").hover()
    place = await card(page, 80).bounding_box()

    large = await samples.refunds(file, root, "large", 8000)
    await expect(card(page, 8000)).to_be_visible()
    await above.deny((await above.pending())[0].id)
    await above.resume()
    await expect(card(page, 5)).to_contain_text("no longer waits")
    assert await card(page, 80).bounding_box() == place
    await expect(page.locator(":focus")).to_have_value("half typed")

    await click_where_the_pointer_is(page)
    await expect(card(page, 80).locator(".decision")).to_contain_text("approved")
    assert not await small.pending() and await large.pending()
    await is_accessible(page)
    await button(page, "Show updates").click()
    await expect(page.locator(".approval dd")).to_have_text(["80", "8000"])


async def test_a_card_that_goes_above_the_window_moves_nothing(page, file, root):
    first, *_ = [await samples.refunds(file, root, f"s{n}", n) for n in range(1, 11)]
    await page.goto("approvals")
    await button(card(page, 6), "Approve").hover()
    place = await card(page, 6).bounding_box()
    await first.deny((await first.pending())[0].id)
    await first.resume()
    await expect(card(page, 1)).to_have_count(0)
    assert await card(page, 6).bounding_box() == pytest.approx(place, abs=1)
    await click_where_the_pointer_is(page)
    await expect(card(page, 6).locator(".decision")).to_contain_text("approved")


async def test_a_card_that_appears_under_a_click_is_not_answered(page, file, root):
    await page.goto("approvals")
    await page.evaluate("""() => {
        const click = () => document.querySelector(".approval .primary")?.click();
        const watcher = new MutationObserver(() => { watcher.disconnect(); click(); });
        watcher.observe(document.querySelector("main"), { childList: true });
    }""")
    session = await samples.refunds(file, root, "sudden", 8000)
    await expect(page.locator(".notice")).to_contain_text("only just appeared")
    assert await session.pending()


async def test_a_list_keeps_its_order_under_the_pointer_and_its_rows_go_on(page, file, root):
    reply = asyncio.Event()
    session = samples.agent(file, root, call("LS", path="."), [reply, "Listed."]).session("live")
    await page.get_by_role("searchbox").fill("half typed")
    running = asyncio.create_task(session.run("List the files."))
    await expect(page.locator(".item .pill")).to_have_text("running")
    await page.hover(".item")
    reply.set()
    await running
    await samples.refunds(file, root, "newer", 1)
    await expect(page.locator("#waiting")).to_contain_text("1 call waits")
    await expect(page.locator(".item .pill")).to_have_text(["completed"])
    await expect(button(page, "Show updates")).to_be_visible()
    await expect(page.locator(":focus")).to_have_value("half typed")
    await click_where_the_pointer_is(page)
    await expect(page.locator("h1")).to_have_text("List the files.")


@pytest.mark.parametrize(("before", "below"), [(70, False), (12, True)], ids=["own", "subagent"])
async def test_an_open_step_stays_as_a_session_outgrows_its_window(page, file, root, before, below):
    @tool(read_only=True)
    async def look(n: int) -> str:
        if n == before:
            reached.set()
        return f"page {n}"

    reached, go_on = asyncio.Event(), asyncio.Event()
    steps = [call("look", n=n) for n in range(1, before + 21)]
    steps[before] = [go_on, steps[before]]
    model, tools = Scripted(*steps, "The end."), [look]
    if below:
        tools.append(Subagents({"r": Subagent("Reads.", model=model, tools=["look"])}))
        model = Scripted(call("Agent", agent_type="r", prompt="Read."), "Done.")
    agent = Agent(model, tools=tools, journal=file, budget=Budget(turns=200))
    running = asyncio.create_task(agent.session("long").run("Go"))
    await reached.wait()
    await page.goto("session?id=long")
    if below:
        await page.click("summary.agent")
    row = page.locator("summary.call", has=page.get_by_text("n=2", exact=True))
    await row.click()
    place = await row.bounding_box()
    go_on.set()
    await running
    await expect(page.get_by_text("The end.").first).to_be_attached()
    assert await row.bounding_box() == place
    await expect(row).to_be_focused()
    await expect(page.get_by_text("page 2", exact=True)).to_be_visible()
    await click_where_the_pointer_is(page)
    await expect(page.get_by_text("page 2", exact=True)).to_be_hidden()


async def test_follow_keeps_the_end_in_view_until_the_user_takes_over(page, file, root):
    await samples.fixed(file, root)
    await page.goto("session?id=rounding")
    await page.get_by_label("Follow").check()
    await samples.fixed(file, root)
    await expect(page.locator("main > .run").nth(1).locator(".reply").last).to_be_in_viewport()
    await page.locator("summary.call").last.click()
    await expect(page.get_by_label("Follow")).not_to_be_checked()


async def test_a_write_is_approved_only_against_the_file_as_it_was_shown(page, file, root):
    (notes := root / "notes.txt").write_text("".join(f"line {n}\n" for n in range(30)))
    session = await samples.paused(
        file, root, "w", call("Write", file_path="notes.txt", content="")
    )
    await page.goto("approvals")
    await expect(page.locator(".diff .gone")).to_have_count(30)
    await expect(page.locator(".arguments")).to_contain_text("The file is left empty.")
    notes.write_text("Something that matters.\n")
    await button(page, "Approve").click()
    await expect(page.locator(".notice")).to_contain_text("Not sent")
    assert await session.pending()
    await button(page, "Show updates").click()
    await expect(page.locator(".diff .gone span")).to_have_text(["Something that matters."])


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_each_decision_is_shown_and_can_be_changed(chromium, file, root, kind, request):
    journal = file if kind == "sqlite" else request.getfixturevalue("postgres")
    session = await samples.refunds(journal, root, "two", 80, 90)
    async with visiting(chromium, journal, root) as page:
        await page.goto("session?id=two")
        await page.get_by_role("textbox").first.focus()
        await page.keyboard.press("Tab")
        await page.keyboard.press("Tab")
        await expect(button(card(page, 80), "Approve")).to_have_css("outline-style", "solid")
        await expect(page.locator(":focus")).to_have_css("outline-offset", "2px")
        await page.keyboard.press("Space")
        await button(card(page, 90), "Approve").click()
        await expect(page.locator(".decision:visible .pill")).to_have_text(["approved"] * 2)
        await card(page, 90).get_by_role("textbox").fill("Too much.")
        await page.keyboard.press("Enter")
        decisions = [
            re.compile(r"approved .*\d:\d\d:\d\d"),
            re.compile(r"denied .*\d .*Too much\."),
        ]
        await expect(page.locator(".approval .decision")).to_have_text(decisions)
        await expect(page.locator("summary.call .pill")).to_have_text(["approved", "denied"])
        await expect(page.locator(".facts .pill")).to_have_text("answered")

        result = await session.resume()
        assert [each.text for each in result.calls] == ["refunded 80", "Denied: Too much."]
        await button(card(page, 80), "Deny").click()
        await expect(card(page, 80).locator(".notice")).to_contain_text("Not sent")
        await page.reload()
        await expect(page.locator(".step .decision")).to_have_text(decisions)

        await Agent(samples.model("Hi."), journal=journal, budget=Budget(name="a", cost=1)).run(
            "Hi"
        )
        for path, said in [
            ("?q=refund", "Settle the case"),
            ("step?id=two&n=1", "What was sent"),
            ("spend", "Named budget"),
            ("approvals", "Nothing waits"),
        ]:
            await page.goto(path)
            await expect(page.locator("main")).to_contain_text(said)
            if kind == "sqlite":
                await is_accessible(page)


async def test_a_questions_options_are_picked_beside_a_damaged_session(page, file, root):
    session = await samples.questioning(file, root)
    await samples.refunds(file, root, "hurt", 1)
    samples.damage(file, "hurt")
    await page.reload()
    await expect(page.locator(".item .id")).to_have_text(["hurt", "question"])
    await is_accessible(page)
    await page.click("text=1 call waits")
    await page.wait_for_url("**/approvals")
    await expect(page.locator(".banner.bad")).to_contain_text("hurt cannot be read")
    for label in ("Red", "Small", "Large"):
        await page.get_by_label(label).check()
    await is_accessible(page)
    await button(page, "Answer").click()
    await expect(page.locator(".decision")).to_contain_text("answered")
    answers = json.loads((await session.resume()).calls[0].text)
    assert [each["answer"] for each in answers] == ["Red", "Small, Large"]


async def test_a_search_opens_at_its_words_deep_in_a_long_result(page, file, root):
    (root / "log.txt").write_text("a line of hay\n" * 500 + "the needle\n" + "more hay\n" * 500)
    await samples.agent(file, root, call("Read", file_path="log.txt"), "Ok.").session("s").run("Go")
    await page.get_by_role("searchbox").fill("needle")
    await page.keyboard.press("Enter")
    await page.click(".item:has(mark)")
    await page.wait_for_url("**/session?*")
    await expect(page.locator(".chosen [open] summary b")).to_have_text("Read")
    assert await page.evaluate("""() => {
        const [found] = CSS.highlights.get("found");
        const { x, y } = found.getBoundingClientRect();
        return [found.toString(), document.elementFromPoint(x + 2, y + 2).tagName];
    }""") == ["needle", "PRE"]


async def test_an_image_and_a_replys_plain_text_are_here_and_in_an_export(page, file, root):
    async def check():
        await expect(page.locator("summary.call .chip")).to_have_text("image/png")
        await expect(page.locator(".prose p")).to_have_text("It is 2*3*4, see init.py.")
        await open_all(page)
        await expect(page.locator(".reply pre")).to_contain_text("see __init__.py")
        await page.locator("img").scroll_into_view_if_needed()
        await expect(page.locator("img")).to_have_js_property("naturalWidth", 40)
        await is_accessible(page)

    await samples.pictured(file, root)
    await page.goto("session?id=pictured")
    await check()
    await open_the_export(page, root)
    await check()


async def test_spent_is_what_norma_cost_says_and_the_page_says_why(page, file, root):
    await samples.fixed(file, root)
    session = samples.agent(file, root, "More.").session("rounding")
    await (await session.fork(id="fork")).run("And?")
    await session.rewind(1)
    groups, _ = await spending(open_journal(file), ["session"])
    for id, why in (("rounding", "includes $0.0208 for turns"), ("fork", "leaves out $0.0254")):
        await page.goto(f"session?id={id}")
        await expect(page.locator(".stat strong").first).to_have_text(
            f"${groups[id,].cost / 1e6:.4f}"
        )
        await expect(page.locator(".reckoning")).to_contain_text(why)


async def test_markup_stays_text_and_fits_a_phone_here_and_exported(page, file, root):
    async def check():
        await open_all(page)
        await expect(page.locator("main")).to_contain_text("<script>window.hit=1</script>")
        assert await page.evaluate("[window.hit, document.images.length]") == [None, 0]
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    await page.set_viewport_size({"width": 360, "height": 700})
    await samples.hostile(file, root)
    await check()  # The list has got here by a live update.
    for path in ("spend", "approvals", "?q=script"):
        await page.goto(path)
        await check()
    await page.click(".item")
    await check()
    await open_the_export(page, root)
    await check()
    await expect(page.locator(".stats")).to_have_css("display", "grid")


async def test_a_workflow_shows_what_its_steps_got_and_what_it_waits_for(page, file, root):
    async def carry_on():
        with pytest.raises(Waiting):
            await samples.ordering.run(7, id="order 7", journal=file, root=root)

    def row(name):
        return page.locator("summary.row", has=page.get_by_text(name, exact=True))

    await carry_on()
    await page.goto("session?id=order 7")
    await expect(page.locator(".facts")).to_contain_text("It waits for “decision”")
    await expect(page.locator(".stat", has_text="Steps").locator("strong")).to_have_text("4")
    await expect(row("load_order")).to_contain_text("number=7, shop='Oslo' → {\"number\":7")
    await expect(row("price")).to_contain_text("order=Order(number=7, items=list of 2) → 80")
    await expect(page.locator("summary.agent")).to_contain_text("Is $80 fair? → It is.")
    await open_all(page)
    await is_accessible(page)

    command = await page.locator("pre", has_text="norma sessions send").inner_text()
    await norma(root, *shlex.split(command.replace("VALUE", "true"))[1:])
    await carry_on()
    await page.reload()
    await expect(row("Wait for decision").locator(".gist")).to_have_text("true")
    await expect(row("Sleep")).to_contain_text(re.compile(r"sleeping\s*until .*\d:\d\d"))
    await expect(page.locator(".facts")).to_contain_text("It sleeps until")
    for theme in ("light", "dark"):
        await page.emulate_media(color_scheme=theme)
        fills = await page.locator(".row rect").evaluate_all(
            "bars => bars.map(bar => getComputedStyle(bar).fill)"
        )
        assert len(fills) >= 5
        assert "rgb(0, 0, 0)" not in fills

    samples.move_back(file, days=3, before=b'"kind":"wait","name":"decision","status":"done"')
    await page.reload()
    await expect(row("Wait for decision")).to_contain_text("72.0 h")
    at_work = page.locator(".stat", has_text="At work").locator("strong")
    await expect(at_work).to_have_text(re.compile(r"^[\d.]+ m?s$"))


async def test_a_job_says_that_it_retries_and_a_goal_what_failed(page, file, root, provider):
    provider.answer = lambda body: (
        "Done." if "<goal>" in str(body) else Status(400, "no such model")
    )
    check = "seq -f 'test_%g passed' 300; echo test_total FAILED; false"
    rights = Permissions(sandbox=False)
    async with Host(provider.model(), root=root, journal=file, permissions=rights) as host:
        goal = await host.submit("Fix it.", goal=Goal([check], rounds=1), on_failure="continue")
        assert "test_total FAILED" in (await host.jobs.wait(goal.id)).error[-100:]
        await host.submit("Try it.", restarts=50)
        await page.goto("jobs")
        await page.get_by_label("Follow").check()
        retrying = page.locator("tr", has_text="Try it.")
        await expect(retrying.locator(".pill")).to_have_text("retrying")
        await expect(retrying).to_contain_text(re.compile(r"Attempt \d+ failed.*no such model"))
    shown = page.locator("tr", has_text=goal.id).locator("pre:visible")
    await expect(shown).to_contain_text("test_300 passed\ntest_total FAILED")
    await is_accessible(page)


async def commands_of_an_empty(page, path):
    await page.goto(path)
    lines = (await page.locator(".empty pre").inner_text()).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines]


async def test_the_empty_pages_commands_work_and_killed_work_says_so(
    chromium, file, root, provider, scratch_home, monkeypatch
):
    settings = {"model": "openai-chat:test", "base_url": f"{provider.url}/v1", "window": 200_000}
    (config := scratch_home / ".config" / "norma").mkdir(parents=True)
    (config / "config.yaml").write_text(
        json.dumps(settings | {"price": {"input": 3, "output": 15}})
    )
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-123")
    (scratch_home / ".gitconfig").write_text("[user]\nname = Tester\nemail = tester@example.com")
    for words in (["init"], ["commit", "--allow-empty", "-m", "Start"], ["init", "inner"]):
        subprocess.run(["git", *words], cwd=root, check=True, capture_output=True)

    def look_then_hang(body):
        if body["messages"][-1]["role"] == "tool":
            return Reply("Thinking.", then="hang")
        return Reply(calls=[("LS", {"path": "."})])

    @asynccontextmanager
    async def killed_at_the_end(words):
        provider.seen.clear()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "cwd": root}
        process = await asyncio.create_subprocess_exec(*NORMA, *words, **quiet)
        try:
            yield process
        finally:
            process.kill()
            await process.communicate()

    async with visiting(chromium, file, root) as page:
        [ask] = await commands_of_an_empty(page, "")
        await is_accessible(page)
        assert await commands_of_an_empty(page, "spend") == [ask]
        plain, add = await commands_of_an_empty(page, "jobs")
        serve, add_a_change = await commands_of_an_empty(page, "approvals")
        assert serve[: len(plain)] == plain
        *set_up, loop = await commands_of_an_empty(page, "cycles")

        provider.script("A repository.")
        await norma(root, *ask)
        provider.script(Reply(calls=[("Write", {"file_path": "hello.txt", "content": "Hi"})]))
        provider.answer = look_then_hang
        async with killed_at_the_end(serve) as host:
            await host.stderr.readline()
            await norma(root, *add_a_change)
            await page.goto("approvals")
            await expect(page.locator(".approval")).to_contain_text("Creates")
            id = (await norma(root, *add)).strip()
            assert await asyncio.to_thread(provider.seen.wait, 15)
            cost = re.compile(r"\$0\.0\d*[1-9]\d* \+ up to \$")
            assert cost.search(await norma(root, "jobs", "list", "--status", "running"))
            await page.goto("jobs")
            job = page.locator("tr", has_text=id)
            await expect(job.locator(".pill")).to_have_text("running")
            await expect(job).to_contain_text(cost)
        await expect(job.locator(".pill")).to_have_text("crashed")

        for words in set_up:
            await norma(root, *words)
        async with killed_at_the_end(loop):
            assert await asyncio.to_thread(provider.seen.wait, 15)
            await page.goto("cycles")
            await expect(page.locator(".pill")).to_have_text("running")
        await expect(page.locator(".pill")).to_have_text("crashed")
        await expect(page.locator("tbody")).to_contain_text(cost)
        await is_accessible(page)

    async with visiting(chromium, file, root / "inner") as page:
        for path in ("jobs", "cycles"):
            await page.goto(path)
            await expect(page.locator(".empty h2")).to_have_text(f"No {path} yet")


async def test_an_acp_agents_failed_cycle_says_why_at_the_top(chromium, file, yard):
    yard.configure({}, dict.fromkeys(ROLES, "it"), {"it": actor()})
    add = ["tasks", "add", "Add a.txt", "--acceptance", "The file a.txt exists"]
    id = await norma(yard.root, *add, "--verify", "seq 400; test -f a.txt")
    await norma(yard.root, "run", id.strip(), code=1)
    async with visiting(chromium, file, yard.root) as page:
        await page.goto("cycles")
        await page.click("td a")
        await page.wait_for_url("**/cycles?*")
        await expect(page.locator("#reason")).to_contain_text("test -f a.txt` failed")
        await expect(page.locator(".stat strong")).to_contain_text(["fail", "close", "unknown"])
        await expect(page.get_by_text("The file a.txt exists")).to_be_in_viewport()
        await expect(page.locator(".row", has_text="Check").locator(".pill.bad")).to_have_text(
            "fail"
        )
        await is_accessible(page)
        await page.locator("a.more").nth(2).click()
        await expect(page.locator(".reply")).to_have_text('{"verdict": "pass"}')
        await page.click("summary.ask")
        await page.click("text=See what was sent")
        await expect(page.locator("main")).to_contain_text("its prompt was not recorded")


async def test_the_editor_indents_marks_and_undoes_a_reset(page):
    text, banner = page.get_by_role("textbox"), page.locator(".banner")
    await page.goto("playground?example=types")
    await expect(page.locator(".cm-lintRange-error")).to_have_count(1)
    await is_accessible(page)
    await page.click(".jump")
    await page.keyboard.press("Shift+End")
    await page.keyboard.type("(> (. (review essay) score)\n7))")
    await expect(banner).to_have_text("1 of 1 test passed")
    await expect(page.locator(".cm-lintRange-error")).to_have_count(0)
    mended = await text.inner_text()
    assert "score)\n  7))" in mended
    await page.keyboard.press("Tab")
    assert "score)\n    7))" in await text.inner_text()
    await page.keyboard.press("Shift+Tab")
    await expect(text).to_be_focused()
    await page.keyboard.press("Escape")
    await page.keyboard.press("Shift+Tab")
    await expect(button(page, "Reset")).to_be_focused()
    await page.keyboard.press("Space")
    await page.reload()
    await expect(banner).to_have_text("1 problem")
    await button(page, "Undo").click()
    assert await text.inner_text() == mended


async def test_a_refused_ask_is_shown_and_a_slow_run_keeps_its_output(page, monkeypatch):
    await page.goto("playground?example=budgets")
    await expect(page.locator(".banner.good")).to_have_text("2 of 2 tests passed")
    refused = page.locator(".trace").first
    await expect(refused.locator(".gist")).to_contain_text(["ask", "ask", "OverBudget"])
    await expect(refused).to_contain_text("Not sent: it could cost $")
    await expect(page.locator(".trace").last).to_contain_text("up to $")
    await is_accessible(page)

    monkeypatch.setattr(runner, "SECONDS", 2.5)
    slow = "(define f (n) (f n)) " + "(check-error (f 1)) " * 100
    await page.get_by_role("textbox").press("ControlOrMeta+a")
    await page.keyboard.press("Backspace")
    await page.keyboard.insert_text(f'(println "before")\n{slow}')
    await expect(page.locator(".banner.idle")).to_have_text("Running…")
    await expect(page.locator(".banner.bad")).to_have_text("Stopped at a limit")
    await expect(page.locator("#results pre").first).to_contain_text("before")
