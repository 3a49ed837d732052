"""No split of a reply's bytes changes it, and no bytes make a reader crash or hang."""

import contextlib
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models.wires import FORMATS, KEY, ROUTES, Turn, frame, lines
from provider import sse

from norma import Failure, Guards, Model
from norma.core.messages import Text
from norma.models import leaks
from norma.models.draft import Draft
from norma.models.request import Request, Setup
from norma.models.sse import EventStream
from norma.models.transport import feed

formats = pytest.mark.parametrize("route", FORMATS)
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
REQUEST = Request(Setup.of("", [{"name": "save", "description": "", "schema": SCHEMA}]), [])
TURN = Turn("a < é😀\r\n.", [("save", {"path": "é"}), ("save", {})], "Hm.", step=4)


def read(route, chunks):
    codec = Model(f"{route}:test", api_key=KEY, base_url="http://127.0.0.1:1").route.codec
    events = []
    draft = Draft(REQUEST, Guards(), events.append)
    reader, frames = codec.reader(draft), codec.frames()
    for chunk in chunks:
        feed(reader, frames.feed(chunk))
    feed(reader, frames.close())
    return draft.finish(), draft.usage, events


def split(data, cuts):
    edges = sorted({0, len(data), *(cut % len(data) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(edges)]


cuts = st.lists(st.integers(0, 10**6), max_size=30)


@formats
def test_every_single_split_gives_the_same_reply(route):
    data = b"".join(Turn("é😀", [("save", {})], "H").chunks(ROUTES[route]))
    expected = read(route, [data])
    assert len(expected[0].blocks) >= 3
    assert read(route, split(data, range(len(data)))) == expected
    for at in range(1, len(data), 3):
        assert read(route, [data[:at], data[at:]]) == expected


@formats
@settings(max_examples=25)
@given(cuts, st.sampled_from([b"\n", b"\r\n"]))
def test_any_splits_give_the_same_reply(route, cuts, newline):
    data = b"".join(TURN.chunks(ROUTES[route]))
    sent = data if "bedrock" in route else data.replace(b"\n", newline)
    assert read(route, split(sent, cuts)) == read(route, [data])


@formats
def test_a_reply_cut_anywhere_is_whole_or_fails(route):
    data = b"".join(TURN.chunks(ROUTES[route]))
    expected, failures = read(route, [data])[0], 0
    for end in range(0, len(data), 7):
        try:
            assert read(route, [data[:end]])[0] == expected
        except Failure:
            failures += 1
    assert failures > len(data) / 7 * 0.8


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def changed(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = changed(value[path[0]], path[1:], new)
    return copy


@pytest.mark.parametrize(
    "route", ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock", "ollama"]
)
def test_a_wrong_value_in_any_field_is_read_or_refused(route):
    chunks = Turn("a", [("save", {})], "H").chunks(ROUTES[route])
    binary = route == "bedrock"
    refused = 0
    for index, chunk in enumerate(chunks):
        if (start := chunk.find(b'{"')) < 0:
            continue
        event = json.loads(chunk[start : -4 if binary else None])
        for path in places(event):
            for new in (None, -1, "\ud83d", [7], {"a": []}):
                wrong = changed(event, path, new)
                sent = (
                    frame("x", wrong)
                    if binary
                    else (lines if route == "ollama" else sse)(
                        json.dumps(wrong) if route != "ollama" else wrong
                    )[0]
                )
                try:
                    reply, _, events = read(route, [*chunks[:index], sent, *chunks[index + 1 :]])
                except Failure as failure:
                    refused += bool(str(failure).encode())
                else:
                    assert all(each.to_json() for each in (*reply.blocks, *events))
    assert refused > 10


FRAMING = [b"data:", b"data: ", b"event: error", b"error:", b"\n", b"\n\n", b"\r", b":", b"{", b"}"]
FRAMING += [b"{}", b"[DONE]", b"\xff", b"\xef\xbb\xbf", b" ", b'"', b"[" * 3000]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(FRAMING), min_size=1, max_size=20).map(b"".join), cuts)
def test_any_event_stream_is_parsed_the_same_at_any_split(data, cuts):
    def parse(chunks):
        frames = EventStream()
        return [event for chunk in chunks for event in frames.feed(chunk)] + frames.close()

    assert parse(split(data, cuts)) == parse([data])
    with contextlib.suppress(Failure):
        read("openai-chat", [data])


MARKUP = ["<tool_call>", "</tool_call>", "<function=save>", "</function>", "<parameter=path>"]
MARKUP += ["</parameter>", '{"name": "save"}', '{"name": 1}', "```", "`", "\n", "<", "> ", "é", " "]
MARKUP += ["<think>", "</think>", "x"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(MARKUP), max_size=14).map("".join), st.integers(1, 12))
def test_any_markup_shows_the_text_that_is_kept_whatever_the_deltas(markup, step):
    def said(step):
        try:
            reply, _, events = read("openai-chat", Turn(f"{markup}.", step=step).chunks("chat"))
        except Failure as failure:
            return failure.category
        shown, kept = (
            "".join(e.text for e in each if type(e) is Text) for each in (events, reply.blocks)
        )
        assert shown == kept
        return reply

    assert said(step) == said(9999)


@pytest.mark.timeout(20)
@pytest.mark.parametrize("unit", [*MARKUP, "```a", "<function=save><parameter=a>", " \t"])
def test_a_flood_of_markup_does_not_hang_the_leak_parser(unit):
    for text in (unit * 20_000, f"<function=save>{unit * 20_000}</function>"):
        rest, calls = leaks.recover(text, {"save": SCHEMA})
        assert calls or rest == text
