"""Replies in which the provider searches the web, and what Anthropic refuses of their history."""

import json

from models.wires import Server, named
from provider import Raw, Status, sse

URL = "https://example.org/fjords"
QUERY = "deepest fjord"
INTRO, CLAIM = "Så: ", "Sognefjord is 1,308 m deep."
QUOTE = "It reaches 1,308 metres."


def use(id="srvtoolu_1"):
    return {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": QUERY}}


def found(id="srvtoolu_1"):
    page = {"type": "web_search_result", "url": URL, "title": "Fjords", "page_age": None}
    content = [page | {"encrypted_content": "Eq" * 500}]
    return {"type": "web_search_tool_result", "tool_use_id": id, "content": content}


def said(text):
    return {"type": "text", "text": text}


def cited(url=URL, title="Fjords"):
    where = {"type": "web_search_result_location", "url": url, "title": title}
    return said(CLAIM) | {"citations": [where | {"cited_text": QUOTE, "encrypted_index": "Eo8"}]}


ANSWER = [said(INTRO), cited()]
SAVE = {"type": "tool_use", "id": "toolu_0123456789", "name": "save", "input": {"path": "a"}}


def _deltas(block):
    if "input" in block:
        text = json.dumps(block["input"])
        pieces = [{"type": "input_json_delta", "partial_json": p} for p in (text[:9], text[9:])]
        return block | {"input": {}}, pieces
    if block["type"] == "text":
        notes = [{"type": "citations_delta", "citation": c} for c in block.get("citations", ())]
        return said(""), [*notes, {"type": "text_delta", "text": block["text"]}]
    return block, []


def claude(*blocks, stop="end_turn", input=9000, then=None):
    """`then` takes the place of the ending, as "drop" does."""
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    start["usage"] = {"input_tokens": 2000, "output_tokens": 1}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        opening, deltas = _deltas(block)
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    if then:
        return Raw([*named(*events), then])
    ran = sum(isinstance(block.get("content"), list) for block in blocks)
    usage = {"input_tokens": input, "output_tokens": 100}
    usage["server_tool_use"] = {"web_search_requests": ran, "web_fetch_requests": 0}
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    return Raw(named(*events, ending, {"type": "message_stop"}))


def openai(input=9000, reports_fees=True):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"}
    action = {"type": "search", "query": QUERY, "sources": [{"type": "url", "url": URL}]}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action}
    opened = search | {"id": "ws_2", "action": {"type": "open_page", "url": URL}}
    note = {"type": "url_citation", "url": URL, "title": "Fjords", "start_index": len(INTRO)}
    note["end_index"] = len(INTRO + CLAIM)
    text = {"type": "output_text", "text": INTRO + CLAIM, "annotations": [note]}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    items = [thought, search, opened, message | {"content": [text]}]
    events = [{"type": "response.created", "response": {"id": "resp_1", "output": []}}]
    for index, item in enumerate(items):
        at = {"output_index": index}
        bare = {"type": item["type"], "id": item["id"], "status": "in_progress"}
        events.append({"type": "response.output_item.added", "item": bare} | at)
        if item["type"] == "message":
            events.append({"type": "response.output_text.delta", "delta": text["text"]} | at)
        events.append({"type": "response.output_item.done", "item": item} | at)
    response = {"status": "completed", "output": items}
    response["usage"] = {"input_tokens": input, "output_tokens": 100}
    if reports_fees:
        response["tool_usage"] = {"web_search": {"num_requests": 1}}
    return Raw(named(*events, {"type": "response.completed", "response": response}))


def gemini(*parts, input=9000, queries=(QUERY,)):
    segment = {"startIndex": len(INTRO.encode()), "endIndex": len((INTRO + CLAIM).encode())}
    grounding = {
        "webSearchQueries": list(queries),
        "searchEntryPoint": {"renderedContent": "<div>More</div>"},
        "groundingChunks": [{"web": {"uri": URL, "title": "Fjords"}}],
        "groundingSupports": [{"segment": segment | {"text": CLAIM}, "groundingChunkIndices": [0]}],
    }
    pieces = [*parts, {"text": INTRO}, {"text": CLAIM}]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in pieces]
    chunks[-1]["candidates"][0] |= {"finishReason": "STOP", "groundingMetadata": grounding}
    chunks[-1]["usageMetadata"] = {"promptTokenCount": input, "candidatesTokenCount": 100}
    return Raw(sse(*chunks))


def claude_objection(body):
    """The rules of Anthropic's page on server tools."""
    waiting = set()
    for message in body["messages"]:
        blocks = message["content"]
        if message["role"] == "user" and waiting:
            if any(block["type"] != "tool_result" for block in blocks):
                return "`web_search` tool use was found without a corresponding result block"
        elif waiting - {block.get("tool_use_id") for block in blocks}:
            return "a reply does not open with the result of the search before it"
        for block in blocks:
            if block["type"] == "server_tool_use":
                waiting.add(block["id"])
            elif block["type"] == "web_search_tool_result":
                if block["tool_use_id"] not in waiting:
                    return "a result must have a corresponding server_tool_use block before it"
                waiting.remove(block["tool_use_id"])
    if waiting and all(tool["name"] != "web_search" for tool in body.get("tools", ())):
        return "but no `web_search` tool was provided"
    last = body["messages"][-1]
    is_paused = any(
        "server_tool_use" in b["type"] or "search" in b["type"] for b in last["content"]
    )
    return "no prefill" if last["role"] == "assistant" and not is_paused else None


class SearchServer(Server):
    def _next(self, body):
        objection = claude_objection(body) if self.paths[-1].endswith("/messages") else None
        return Status(400, objection) if objection else super()._next(body)
