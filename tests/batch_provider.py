"""A loopback server with the batch APIs of Anthropic, OpenAI and Gemini.

Its model reads "row N", calls `look` with N, and answers with what that gave. It keeps its own
count of the tokens that it would bill.
"""

import email
import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

INPUT, OUTPUT = 200, 20
PAGE = 2
"""Batches on one page of a list, whatever is asked for."""


@dataclass
class Job:
    id: str
    label: str | None
    rows: dict
    made: float = field(default_factory=time.time)
    polls: int = 0
    outcomes: list = field(default_factory=list)


class BatchProvider(ThreadingHTTPServer):
    """`fate(row, turn, tries)` says "ok", "expired", "failed" or "invalid" for each request.

    `on_create(job)` runs once a batch exists. If it gives a status, that is all the client hears.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.jobs, self.files, self.bodies = {}, {}, []
        self.tries, self.answered = Counter(), Counter()
        self.fate = lambda row, turn, tries: "ok"
        self.on_create = lambda job: None
        self.refusal = None
        """A status for every request."""
        self.is_stalled = False
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that was killed has left nobody to answer."""

    def bill(self, input, output):
        """In micro-dollars, at these dollars a million tokens."""
        return self.answered.total() * (INPUT * input + OUTPUT * output)

    def add(self, label, rows):
        with self.lock:
            job = Job(f"batch{len(self.jobs)}", label, rows)
            self.jobs[job.id] = job
            for id, body in reversed(rows.items()):
                text = json.dumps(body)
                row = int(re.search(r"row (\d+)", text)[1])
                seen = re.search(r"seen-\d+", text)
                turn = 2 if seen else 1
                self.tries[row, turn] += 1
                fate = self.fate(row, turn, self.tries[row, turn])
                self.answered[row, turn] += fate == "ok"
                answer = seen and json.dumps({"found": seen[0]})
                job.outcomes.append((id, fate, {"n": row}, answer))
        return job

    def has_ended(self, job):
        job.polls += 1
        return job.polls > 1 and not self.is_stalled

    def page(self, after):
        ids = list(reversed(self.jobs))
        start = ids.index(after) + 1 if after else 0
        return [self.jobs[id] for id in ids[start : start + PAGE]], start + PAGE < len(ids)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        vendor = openai
        if url.path.startswith("/v1/messages"):
            vendor = anthropic
        elif url.path.startswith("/v1beta"):
            vendor = gemini
        if "dummy" not in str(self.headers):
            answer = 401
        else:
            answer = self.server.refusal or vendor(self, url.path, query, data)
        status = answer if isinstance(answer, int) else 200
        if status != 200:
            answer = {"error": {"message": "no"}}
        lines = answer if isinstance(answer, list) else [answer]
        body = "\n".join(map(json.dumps, lines)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()


def anthropic(handler, path, query, data):
    server = handler.server

    def shown(job, ended=False):
        made = datetime.fromtimestamp(job.made, UTC).isoformat()
        counts = dict.fromkeys(["succeeded", "errored", "canceled", "expired"], 0)
        return {
            "id": job.id,
            "type": "message_batch",
            "created_at": made,
            "expires_at": made,
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": counts | {"processing": len(job.rows)},
        }

    def result(id, fate, call, answer):
        if fate == "expired":
            return {"type": "expired"}
        if fate != "ok":
            kind = "api_error" if fate == "failed" else "invalid_request_error"
            error = {"type": "error", "error": {"type": kind, "message": f"it {fate}"}}
            return {"type": "errored", "error": error}
        block = {"type": "tool_use", "id": "toolu_1", "name": "look", "input": call}
        message = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "claude",
            "content": [{"type": "text", "text": answer} if answer else block],
            "stop_reason": "end_turn" if answer else "tool_use",
            "usage": {"input_tokens": INPUT, "output_tokens": OUTPUT, "service_tier": "batch"},
        }
        return {"type": "succeeded", "message": message}

    match handler.command, path.split("/")[3:]:
        case "POST", ["batches"]:
            server.bodies.append(body := json.loads(data))
            job = server.add(None, {each["custom_id"]: each["params"] for each in body["requests"]})
            return server.on_create(job) or shown(job)
        case "GET", ["batches"]:
            jobs, more = server.page(query.get("after_id"))
            last = jobs[-1].id if jobs else None
            return {"data": list(map(shown, jobs)), "has_more": more, "last_id": last}
        case "GET", ["batches", id] if id in server.jobs:
            return shown(server.jobs[id], server.has_ended(server.jobs[id]))
        case "GET", ["batches", id, "results"]:
            outcomes = server.jobs[id].outcomes
            return [{"custom_id": each[0], "result": result(*each)} for each in outcomes]
    return 404


def openai(handler, path, query, data):
    server = handler.server

    def shown(job, ended=False):
        batch = {"id": job.id, "created_at": int(job.made), "metadata": {"norma": job.label}}
        if not ended:
            return batch | {"status": "in_progress"}
        expired = any(each[1] == "expired" for each in job.outcomes)
        files = {"output_file_id": f"{job.id}-ok", "error_file_id": f"{job.id}-errors"}
        return batch | files | {"status": "expired" if expired else "completed"}

    def result(job, id, fate, call, answer):
        if fate == "expired":
            return {"response": None, "error": {"code": "batch_expired", "message": "too late"}}
        if fate != "ok":
            status = 500 if fate == "failed" else 400
            return {"response": {"status_code": status, "body": {"error": f"it {fate}"}}}
        function = {"name": "look", "arguments": json.dumps(call)}
        if "messages" in job.rows[id]:
            calls = None if answer else [{"id": "call_1", "type": "function", "function": function}]
            message = {"role": "assistant", "content": answer, "tool_calls": calls}
            reason = "stop" if answer else "tool_calls"
            body = {
                "choices": [{"index": 0, "message": message, "finish_reason": reason}],
                "usage": {"prompt_tokens": INPUT, "completion_tokens": OUTPUT},
            }
        else:
            item = {"type": "function_call", "call_id": "call_1", **function}
            if answer:
                item = {"type": "message", "content": [{"type": "output_text", "text": answer}]}
            usage = {"input_tokens": INPUT, "output_tokens": OUTPUT}
            body = {"status": "completed", "output": [item], "usage": usage}
        return {"response": {"status_code": 200, "body": body | {"service_tier": "default"}}}

    match handler.command, path.split("/")[2:]:
        case "POST", ["files"]:
            head = f"Content-Type: {handler.headers['Content-Type']}\r\n\r\n".encode()
            parts = email.message_from_bytes(head + data).get_payload()
            form = {part.get_param("name", header="content-disposition"): part for part in parts}
            id = f"file{len(server.files)}"
            if form["purpose"].get_payload() == "vision":
                server.files[id] = []
                return {"id": id}
            assert form["purpose"].get_payload() == "batch"
            assert form["file"].get_filename().endswith(".jsonl")
            lines = form["file"].get_payload(decode=True).splitlines()
            server.files[id] = list(map(json.loads, lines))
            return {"id": id}
        case "POST", ["batches"]:
            server.bodies.append(body := json.loads(data))
            lines = server.files[body["input_file_id"]]
            assert {(each["method"], each["url"]) for each in lines} == {("POST", body["endpoint"])}
            rows = {line["custom_id"]: line["body"] for line in lines}
            job = server.add(body["metadata"]["norma"], rows)
            return server.on_create(job) or shown(job)
        case "GET", ["files", id, "content"] if id in server.files:
            return server.files[id]
        case "GET", ["batches"]:
            jobs, more = server.page(query.get("after"))
            return {"data": list(map(shown, jobs)), "has_more": more}
        case "GET", ["batches", id] if id in server.jobs:
            return shown(server.jobs[id], server.has_ended(server.jobs[id]))
        case "GET", ["files", name, "content"]:
            id, kind = name.split("-")
            job = server.jobs[id]
            outcomes = [each for each in job.outcomes if (each[1] == "ok") == (kind == "ok")]
            return [{"custom_id": each[0]} | result(job, *each) for each in outcomes]
    return 404


def gemini(handler, path, query, data):
    server = handler.server

    def shown(job, ended=False):
        about = {"displayName": job.label, "state": "BATCH_STATE_RUNNING"}
        if ended:
            rows = [{"metadata": {"key": each[0]}} | result(*each) for each in job.outcomes]
            output = {"inlinedResponses": {"inlinedResponses": rows}}
            about |= {"state": "BATCH_STATE_SUCCEEDED", "output": output}
        return {"name": f"batches/{job.id}", "metadata": about}

    def result(id, fate, call, answer):
        if fate != "ok":
            code = {"expired": 4, "failed": 13, "invalid": 3}[fate]
            return {"error": {"code": code, "message": f"it {fate}"}}
        part = {"text": answer} if answer else {"functionCall": {"name": "look", "args": call}}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {"promptTokenCount": INPUT, "candidatesTokenCount": OUTPUT}
        return {"response": {"candidates": [candidate], "usageMetadata": usage}}

    match handler.command, path.split("/")[2:]:
        case "POST", ["models", name] if name.endswith(":batchGenerateContent"):
            server.bodies.append(body := json.loads(data))
            requests = body["batch"]["inputConfig"]["requests"]["requests"]
            rows = {each["metadata"]["key"]: each["request"] for each in requests}
            job = server.add(body["batch"]["displayName"], rows)
            return server.on_create(job) or shown(job)
        case "GET", ["batches"]:
            jobs, more = server.page(query.get("pageToken"))
            token = {"nextPageToken": jobs[-1].id} if more else {}
            return {"operations": list(map(shown, jobs))} | token
        case "GET", ["batches", id] if id in server.jobs:
            return shown(server.jobs[id], server.has_ended(server.jobs[id]))
    return 404
