import random

import pytest

from norma import Model
from norma.core.messages import Media, Message, Text, ToolCall, ToolResult
from norma.models.transcript import Transcript


def any_message(luck):
    id, text = luck.choice("abc"), Text(str(luck.random()))
    link = Media("image/png", url="https://example.invalid/a.png")
    return luck.choice(
        [Message("assistant", (text,)), Message("assistant", (ToolCall(id, "f", {}),))]
        + [Message("user", (ToolResult(id, "f", text.text, "ok"),)), Message("user", (text,))] * 2
        + [Message("user", (link,))] * (luck.random() < 0.3)
    )


@pytest.mark.parametrize("name", ["openai-chat:m", "anthropic:m", "openai-responses:m"])
async def test_however_a_conversation_changes_it_is_encoded_as_if_afresh(name):
    luck, codec = random.Random(1), Model(name, api_key="dummy").route.codec
    for _ in range(40):
        kept, messages = Transcript(codec, name, ""), [any_message(luck)]
        for _ in range(25):
            at, roll = luck.randrange(len(messages)), luck.random()
            if roll < 0.7:
                messages += [any_message(luck) for _ in range(luck.randrange(3))]
            elif roll < 0.9:
                messages[at] = any_message(luck)
            else:
                del messages[at + 1 :]
            fresh = Transcript(codec, name, "")
            assert list(map(bytes, kept.encode(messages))) == list(
                map(bytes, fresh.encode(messages))
            )
            assert kept.has_links == fresh.has_links
            assert await kept.tokens_after(at) == await fresh.tokens_after(at)
