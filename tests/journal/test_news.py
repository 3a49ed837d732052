"""Hearing of new posts and entries through one poll."""

import asyncio
from contextlib import ExitStack

import pytest

from norma.journal import news
from norma.journal.facts import Cancel


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    for name in ("POST_SECONDS", "REMOTE_POST_SECONDS", "ENTRY_SECONDS"):
        monkeypatch.setattr(news, name, 0.005)


async def test_one_poll_tells_each_listener_of_its_own_sessions_posts(make, journal, monkeypatch):
    for name in "ab":
        await make("Hi.").session(name).run("Go.")
    polls, posted = [], journal.posted
    monkeypatch.setattr(journal, "posted", lambda after: polls.append(after) or posted(after))
    with ExitStack() as stack:
        a, b, *idle = [
            stack.enter_context(news.posts_in(journal).watching(name))
            for name in ["a", "b", *map(str, range(1000))]
        ]
        for session, heard in (("a", a), ("b", b), ("a", a)):
            await journal.post(session, Cancel())
            await heard.wait()
            heard.clear()
        assert not any(each.is_set() for each in (a, b, *idle)) and len(polls) < 1000


async def test_a_listener_hears_of_new_entries(make, journal):
    with news.entries_in(journal).watching("a") as grown:
        for _ in range(2):
            await grown.wait()
            grown.clear()
            await make("Hi.").session("a").run("Go.")
        await grown.wait()


@pytest.mark.real
@pytest.mark.parametrize("journal", ["postgres"], indirect=True)
async def test_a_post_that_commits_after_a_later_one_is_heard(make, journal, postgres):
    import psycopg

    for name in "ab":
        await make("Hi.").session(name).run("Go.")
    schema = postgres.partition("schema=")[2].partition("&")[0]
    posts = news.posts_in(journal)
    with posts.watching("a") as a, posts.watching("b") as b:
        with psycopg.connect(postgres.partition("?")[0]) as slow:
            slow.execute(f"SET search_path = {schema}")
            slow.execute("INSERT INTO inbox (session, note) VALUES (1, '')")
            await journal.post("b", Cancel())
            await b.wait()
            await asyncio.sleep(0.05)
            assert not a.is_set()
        await a.wait()
