"""`norma ui` in headless Chromium."""

import asyncio

import pytest
from playwright.async_api import expect
from web import browser, samples

from norma.journal.store import open_journal
from norma.testing import call
from norma.web.server import serving

pytestmark = pytest.mark.real
expect.set_options(timeout=15_000)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "journal.db"


@pytest.fixture
async def site(file, tmp_path):
    async with serving(open_journal(file), str(tmp_path)) as site:
        yield site


@pytest.fixture
async def page(site):
    """It fails on any script error, breach of the policy, or request to another place."""
    async with browser.tab() as page:
        faults, own = [], (site.url, site.once, "file:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        await page.goto(site.once)
        yield page
        assert not faults


async def test_a_run_is_watched_as_it_goes_and_its_call_is_answered(page, file, tmp_path):
    reply = asyncio.Event()
    steps = call("LS", path="."), [reply, "Listed."]
    session = samples.agent(file, tmp_path, *steps).session("live")
    await page.get_by_role("searchbox").fill("half typed")
    async with asyncio.TaskGroup() as group:
        group.create_task(session.run("List the files."))
        await expect(page.locator(".item .pill")).to_have_text("running")
        await expect(page.get_by_role("searchbox")).to_have_value("half typed")
        await page.click(".item")
        await page.click("summary.call")
        reply.set()
    await expect(page.locator(".reply")).to_have_text("Listed.")
    await expect(page.locator("details[open] pre")).to_contain_text("cart.py")

    approved = await samples.waiting(file, tmp_path, "one")
    await page.click("text=Approvals")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator(".banner")).to_contain_text("Answered")
    await approved.resume()
    assert samples.NEW in (tmp_path / "cart.py").read_text()

    denied = await samples.waiting(file, tmp_path, "two")
    await page.reload()
    await page.get_by_role("textbox").fill("Keep floats.")
    await page.keyboard.press("Enter")
    await expect(page.locator(".banner")).to_contain_text("Answered")
    assert "Keep floats." in (await denied.resume()).calls[-1].text


async def test_markup_stays_text_and_fits_a_phone_here_and_exported(page, site, file, tmp_path):
    async def check():
        await page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        await expect(page.locator("main")).to_contain_text("<script>window.hit=1</script>")
        assert await page.evaluate("[window.hit, document.images.length]") == [None, 0]
        assert await page.evaluate("document.documentElement.scrollWidth") == 360

    await page.set_viewport_size({"width": 360, "height": 700})
    await samples.hostile(file, tmp_path)
    await check()  # The list has got here by a live update.
    for path in ("spend", "approvals", "?q=script"):
        await page.goto(site.url + path)
        await check()
    await page.click(".item")
    await check()
    async with page.expect_download() as download:
        await page.click("text=Export")
    await (await download.value).save_as(tmp_path / "session.html")
    await page.goto((tmp_path / "session.html").as_uri())
    await check()
    await expect(page.locator(".stats")).to_have_css("display", "grid")


async def test_a_type_error_is_marked_and_mended_in_the_playground(page):
    await page.click("text=Playground")
    await page.get_by_role("link", name="Types").click()
    await expect(page.locator(".line.bad .why")).to_have_text("expected Num, found Text")
    await page.click(".jump")
    await page.keyboard.press("Shift+End")
    await page.keyboard.type("  (> (. (review essay) score)\n7))")
    await expect(page.locator(".banner")).to_have_text("1 of 1 test passed")
    await expect(page.locator(".line.bad")).to_have_count(0)
    await page.reload()
    await expect(page.locator(".trace")).to_contain_text("3 s")
    await page.click("#reset")
    await expect(page.locator(".banner")).to_have_text("1 problem")
