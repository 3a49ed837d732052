"""The tokens that a coding agent spends beside the work: `python benchmarks/coding.py`.

It drives the real command line against the tests' loopback model, which counts four bytes as a
token. The model is scripted: plan looks at two files, do takes five turns, and check takes one.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.pop(0)  # A file here would hide the tests' package of the same name.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from orchestrator.yard import NORMA, ROLES, Yard, calls
from provider import Provider

FILES = {
    "cart.py": "".join(f"def fee_{n}(amount):\n    return amount * {n}\n\n\n" for n in range(20))
    + "def total(items):\n    return sum(items) - 1\n",
    "test_cart.py": "from cart import total\n\nassert total([1, 2]) == 3\n",
}


def first_request(folder, provider):
    yard = Yard(folder / "first", provider)
    provider.answer = lambda body: "Hello."
    for name, words, typed in (("norma -p", ["-p", "Hello."], ""), ("the chat", [], "Hello.\n")):
        command = [*NORMA, *words]
        subprocess.run(
            command, cwd=yard.root, input=typed.encode(), capture_output=True, check=True
        )
        size = len(json.dumps(provider.requests[-1], separators=",:"))
        print(f"the first request of {name}: {size:,} bytes")


def small_task(folder, provider, ask_every_role):
    yard = Yard(folder / f"task-{ask_every_role}", provider)
    yard.commit(FILES)
    yard.configure(pdca={"ask_every_role": ask_every_role})
    reads = calls(*[("Read", {"file_path": name}) for name in FILES])
    edit = {"file_path": "cart.py", "old_string": " - 1", "new_string": ""}
    yard.team.on["plan"] = lambda given: [calls(("Grep", {"pattern": "total"})), reads]
    yard.team.on["do"] = lambda given: [
        calls(("Grep", {"pattern": "total"})),
        reads,
        calls(("Edit", edit)),
        calls(("Bash", {"command": "python3 test_cart.py"})),
    ]
    tokens = Counter()

    def counted(body):
        reply = yard.team(body)
        written = len(reply.text + json.dumps(reply.calls)) // 4
        tokens[yard.team.inputs[-1]["step"]["name"]] += provider.tokens(body) + written
        return reply

    provider.answer = counted
    description = "Objective: a cart's total is the sum of its items\nVerify: python3 test_cart.py"
    yard.ok("run", yard.ok("tasks", "add", "Fix the total", "--description", description))
    parts = ", ".join(f"{role} {tokens[role]:,}" for role in ROLES)
    overhead = 1 - tokens["do"] / tokens.total()
    name = "with ask_every_role" if ask_every_role else "a small task"
    print(f"{name}: {tokens.total():,} tokens ({parts}); {overhead:.0%} is not do's")


def main():
    with tempfile.TemporaryDirectory() as scratch, Provider() as provider:
        names = ("PATH", "PYTHONPATH", "TMPDIR")
        kept = {name: os.environ[name] for name in names if name in os.environ}
        os.environ.clear()
        os.environ.update(kept, HOME=scratch, OPENAI_API_KEY="dummy-key-123")
        first_request(Path(scratch).resolve(), provider)
        for ask_every_role in (False, True):
            small_task(Path(scratch).resolve(), provider, ask_every_role)


if __name__ == "__main__":
    main()
