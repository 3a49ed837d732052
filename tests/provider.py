"""A loopback provider that speaks Chat Completions and Messages, and keeps its own bill."""

import asyncio
import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web

from norma import Model, Price

PRICE = Price(input=3, output=15)
WIRES = ["openai-chat", "anthropic"]


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a name and its arguments: a dict, or the raw text."""
    tokens: int | None = None
    """The output that the model wants. Past the request's limit, the reply is cut by length."""
    usage: bool = True
    delay: float = 0
    then: str | None = None
    """After the content: "drop" the connection, "close" it tidily, or "hang"."""


@dataclass
class Status:
    code: int
    body: object = "no"
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Bytes to send as they are, under HTTP 200. A float among them is a pause."""

    chunks: list
    content_type: str = "text/event-stream"


def sse(*events):
    """One `data:` event for each dict or string."""
    lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
    return [f"data: {line}\n\n".encode() for line in lines]


class Provider:
    def __init__(self):
        self.steps = deque()
        self.answer = None
        """A function from a request's body to a step, for when `steps` is empty."""
        self.requests, self.headers, self.paths = [], [], []
        self.bill = self.in_flight = self.most_in_flight = 0
        self.bytes_a_token = 4
        self.reply_headers = {}
        """Sent with each reply that is not a `Status`."""
        self.window = None
        self.keeps_requests = True
        self.seen = threading.Event()
        self._count = 0

    def script(self, *steps):
        self.steps.extend(Reply(step) if isinstance(step, str) else step for step in steps)

    def model(self, wire="openai-chat", name="test", **options):
        options = {"api_key": "dummy-key-123", "price": PRICE} | options
        return Model(f"{wire}:{name}", base_url=f"{self.url}/v1", **options)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._runner.setup())
        self._call(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *exc_info):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def tokens(self, body):
        prompt = [body.get(key) for key in ("system", "tools", "messages")]
        return int(len(json.dumps(prompt, separators=",:")) / self.bytes_a_token)

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else {}
        if request.path.endswith("count_tokens"):
            return web.json_response({"input_tokens": self.tokens(body)})
        if request.path.endswith("/embeddings"):
            data = [{"embedding": [float(len(text)), 1.0]} for text in body["input"]]
            return web.json_response({"data": data, "usage": {"prompt_tokens": len(data)}})
        if request.method == "GET" or request.path.startswith("/api/"):
            return web.Response(status=404)
        if self.keeps_requests:
            self.requests.append(body)
            self.headers.append(request.headers)
            self.paths.append(request.path_qs)
        claude = request.path.endswith("/messages")
        step = self._refusal(body, claude) or self._next(body)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if isinstance(step, Status):
                error = {"error": {"message": step.body}} if type(step.body) is str else step.body
                return web.json_response(error, status=step.code, headers=step.headers)
            if isinstance(step, Raw):
                return await self._send(request, step.chunks, step.content_type)
            return await self._reply(request, body, step, claude)
        finally:
            self.in_flight -= 1

    def _next(self, body):
        if not self.steps and self.answer is None:
            return Status(400, "the test's script has run out")
        step = self.steps.popleft() if self.steps else self.answer
        step = step(body) if callable(step) else step
        return Reply(step) if isinstance(step, str) else step

    def _refusal(self, body, claude):
        if problem := history_problem(body.get("messages", []), claude):
            return Status(400, problem)
        if self.window and (size := self.tokens(body)) > self.window:
            return Status(400, f"prompt is too long: {size} tokens > {self.window} maximum")
        return None

    async def _reply(self, request, body, step, claude):
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        wanted = step.tokens or len(step.text + json.dumps(step.calls)) // 4 + 1
        input, output = self.tokens(body), limit if step.then else min(limit, wanted)
        self.bill += input * PRICE.input + output * PRICE.output
        calls = []
        for name, arguments in step.calls:
            self._count += 1
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            calls.append((f"call_{self._count:012}", name, text))
        usage = (input, output) if step.usage else None
        content, ending = (_messages if claude else _chat)(step.text, calls, wanted > limit, usage)
        chunks = [float(step.delay), *content, *([step.then] if step.then else ending)]
        return await self._send(request, chunks, "text/event-stream")

    async def _send(self, request, chunks, content_type):
        response = web.StreamResponse(headers={"Content-Type": content_type} | self.reply_headers)
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            for chunk in chunks:
                if isinstance(chunk, bytes):
                    await response.write(chunk)
                elif chunk == "drop":
                    request.transport.close()
                elif chunk == "hang":
                    self.seen.set()
                    await asyncio.sleep(3600)
                elif chunk != "close":
                    await asyncio.sleep(chunk)
        return response


def _halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _chat(text, calls, cut, usage):
    deltas = [{"role": "assistant", "content": ""}, *({"content": p} for p in _halves(text))]
    for index, (id, name, arguments) in enumerate(calls):
        deltas.append({"tool_calls": [{"index": index, "id": id, "function": {"name": name}}]})
        for piece in _halves(arguments):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    reason = "length" if cut else "tool_calls" if calls else "stop"
    ending = [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}]
    if usage:
        counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
        ending.append({"choices": [], "usage": counts})
    return sse(*({"choices": [{"index": 0, "delta": d}]} for d in deltas)), sse(*ending, "[DONE]")


def _messages(text, calls, cut, usage):
    start = {"usage": {"input_tokens": usage[0], "output_tokens": 1}} if usage else {}
    events = [{"type": "message_start", "message": start}]
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", text)] * bool(text)
    for id, name, arguments in calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((block, "input_json_delta", "partial_json", arguments))
    for index, (block, kind, key, content) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for piece in _halves(content):
            delta = {"type": kind, key: piece}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    reason = "max_tokens" if cut else "tool_use" if calls else "end_turn"
    stop = {"type": "message_delta", "delta": {"stop_reason": reason}}
    stop |= {"usage": {"output_tokens": usage[1]}} if usage else {}
    return sse(*events), sse(stop, {"type": "message_stop"})


def history_problem(messages, claude):
    """What a strict provider would refuse in a conversation."""
    due = []
    for message in messages:
        content = message.get("content")
        blocks = content if isinstance(content, list) else []
        if any(block.get("type") == "text" and not block["text"].strip() for block in blocks):
            return "a text block is blank"
        if not (content or message.get("tool_calls")):
            return "a message is empty"
        answered = [b["tool_use_id"] for b in blocks if b.get("type") == "tool_result"]
        for id in [message["tool_call_id"]] if message["role"] == "tool" else answered:
            if id not in due:
                return f"result {id} has no call"
            due.remove(id)
        if due and message["role"] != "tool":
            return f"call {due[0]} has no result"
        for call in message.get("tool_calls") or ():
            json.loads(call["function"]["arguments"])
            due.append(call["id"])
        due += [block["id"] for block in blocks if block.get("type") == "tool_use"]
    if claude and messages and messages[0]["role"] != "user":
        return "the first message is not the user's"
    return f"call {due[0]} has no result" if due else None
