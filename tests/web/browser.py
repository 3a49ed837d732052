"""Headless Chromium, from PATH."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright


@asynccontextmanager
async def tab():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, f"none of {', '.join(names)} is on PATH: install one"
    async with async_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic"]
        async with await driver.chromium.launch(executable_path=program, args=flags) as browser:
            yield await browser.new_page()
