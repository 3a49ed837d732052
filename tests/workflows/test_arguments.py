"""What the journal keeps of a step's arguments, for people to read."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from norma import workflow
from norma.journal.opening import open_journal


@dataclass
class Login:
    user: str
    password: str


def fetch(url, *more, **named):
    return None


async def recorded(tmp_path, context, *args, **kwargs):
    @workflow
    async def fetching(flow):
        await flow.step(fetch, *args, **kwargs)

    await fetching.run(id="case", journal=tmp_path / "runs.db", context=context, root=tmp_path)
    entries = await open_journal(tmp_path / "runs.db").read("case")
    [step] = [fact for _, fact in entries if getattr(fact, "kind", "") == "step"]
    return step.input


async def test_they_are_named_and_brief(tmp_path):
    input = await recorded(tmp_path, None, "a\nb" + "c" * 999, [1, 2], 10**40, depth=1.5)
    assert len(input.pop("url")) < 220
    assert input == {"2": "list of 2", "3": "int", "depth": "1.5"}


async def test_no_secret_is_stored_by_way_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "dummy-0123456789abcdef")
    context = SimpleNamespace(bank={"logins": [Login("ana", "open sesame")]})
    secrets = ["Bearer open sesame", "sesame", "dummy-0123456789abcdef", Login("bob", "1234")]
    input = await recorded(tmp_path, context, "/orders", *secrets, api_key="5678")
    assert "MASKED-SHOP_TOKEN" in input.pop("4")
    assert input == {
        "url": "'/orders'",
        "2": "(not stored)",
        "3": "(not stored)",
        "5": "Login(user='bob', password=(not stored))",
        "api_key": "(not stored)",
    }


@pytest.mark.parametrize(("size", "shown"), [(100, "'/orders'"), (5000, "(not stored)")])
async def test_no_text_is_stored_beside_a_context_too_large_to_search(tmp_path, size, shown):
    assert await recorded(tmp_path, list(range(size)), "/orders") == {"url": shown}
