"""examples/support, as two worker processes on one journal."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from playwright.async_api import expect
from provider import Reply
from real.chat_clients import PROTOCOLS, Client, node_with_clients
from real.conftest import free_port, installed, serving
from web.browser import accessibility_faults, tab

pytestmark = pytest.mark.real
EXAMPLE = Path(__file__).parents[2] / "examples" / "support"
REFUND = Reply("One moment.", [("refund", {"order": "A-1"})])


class Workers(ExitStack):
    """`close` stops them, and `start` brings them back at the same addresses."""

    def __init__(self, folder, provider, count):
        super().__init__()
        ignored = shutil.ignore_patterns("node_modules", "dist", "*.db*")
        self.folder = shutil.copytree(EXAMPLE, folder / "support", ignore=ignored)
        self.ports = [free_port() for _ in range(count)]
        self.addresses = [f"http://127.0.0.1:{port}" for port in self.ports]
        self.env = {
            "HOME": str(folder),
            "ANTHROPIC_API_KEY": "dummy-key-123",
            "ANTHROPIC_BASE_URL": provider.url,
            "SUPPORT_DAILY_CAP": "$0.50",
        }

    def start(self):
        for port in self.ports:
            command = [sys.executable, "-m", "uvicorn", "app:app", "--port", str(port)]
            self.enter_context(serving(command, self.env, port, "/openapi.json", self.folder))
        return self

    def refunds(self):
        with closing(sqlite3.connect(self.folder / "shop.db")) as shop:
            return shop.execute("SELECT * FROM refunds").fetchall()


async def test_customers_on_two_workers_through_a_restart(tmp_path, provider):
    with Workers(tmp_path, provider, 2) as workers, node_with_clients(tmp_path) as node:
        one, two = workers.start().addresses
        anas = [Client(node, each, one, chat=f"{each}-1") for each in PROTOCOLS]
        for client, order in zip(anas, ("A-1", "A-2"), strict=True):
            provider.script(Reply("Here it is.", delay=0.5))
            provider.script(Reply(calls=[("refund", {"order": order})]))
            asked = len(provider.requests)
            await client.say("Where is it?", waits=False)
            while len(provider.requests) == asked:
                await client.view()
            await client.drop()
            client.server = two
            assert (await client.reload()).shown == ["user: Where is it?", "assistant: Here it is."]
            assert (await client.say("Refund it.")).waiting == [["refund", {"order": order}]]

            bob = Client(node, client.protocol, two, "bob", client.chat)
            view = await bob.reload()
            assert (view.shown, "no such conversation" in view.error) == ([], True)
            await bob.copy(client.name)
            assert "no such conversation" in (await bob.answer(True)).error

        workers.close()
        workers.start()
        for client in anas:
            provider.script("It is refunded.")
            late = Client(node, client.protocol, two, chat=client.chat)
            await late.reload()
            client.server = one
            await client.answer(True, waits=False)
            views = [await late.answer(True), await client.finish()]
            assert [view.shown[-1] for view in views] == ["assistant: It is refunded."] * 2
        assert workers.refunds() == [("A-1", 40), ("A-2", 25)]

        provider.answer = lambda body: Reply("Well.", tokens=min(body["max_tokens"], 9000))
        for turn in range(20):
            client = anas[turn % 2]
            client.server = workers.addresses[turn % 2]
            if error := (await client.say("Tell me more.")).error:
                break
        assert error == "The spending limit has been reached."
        asked = len(provider.requests)
        assert (await Client(node, "ag_ui", two, chat="another").say("Hello?")).error == error
        assert len(provider.requests) == asked
        view = await Client(node, "ai_sdk", one, "bob", "bobs").say("Hello.")
        assert (view.shown[-1], view.error) == ("assistant: Well.", None)


async def test_the_page_in_chromium(tmp_path, provider):
    with Workers(tmp_path, provider, 1) as workers:
        (workers.folder / "node_modules").symlink_to(installed("REAL_CHAT_MODULES"))
        path = {"PATH": f"{Path(installed('REAL_NODE')).parent}:/bin", "HOME": str(tmp_path)}
        build = [installed("REAL_NODE"), "--run", "build"]
        subprocess.run(build, cwd=workers.folder, env=path, check=True, capture_output=True)
        [address] = workers.start().addresses
        provider.script(Reply("<b>Hello</b>, Ana.", delay=1), REFUND, "It is refunded.")
        async with tab() as page:
            errors = []
            page.on("pageerror", errors.append)
            expect.set_options(timeout=30_000)
            await page.goto(f"{address}/sign-in/ana")

            async def send(text):
                await page.get_by_label("Message").fill(text)
                async with page.expect_response("**/api/chat"):
                    await page.get_by_role("button", name="Send").click()

            await send("Hello.")
            await page.reload()
            await expect(page.get_by_text("<b>Hello</b>, Ana.")).to_have_count(1)
            await send("Refund the kettle.")
            await expect(page.get_by_role("button", name="Approve")).to_be_visible()
            async with page.expect_response("**/stream"):
                await page.reload()
            await expect(page.get_by_role("button", name="Send")).to_be_enabled()
            assert await accessibility_faults(page) == []
            await page.get_by_role("button", name="Approve").click()
            await expect(page.get_by_text("It is refunded.")).to_have_count(1)
        assert (workers.refunds(), errors, len(provider.requests)) == ([("A-1", 40)], [], 3)
