import json
import re
import termios
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from chat.terminal import CTRL_C, CTRL_D, ESC, TAB, UP, Terminal
from provider import Reply, Status

from norma.config import load_config

pytestmark = pytest.mark.slow

FIX = ("Edit", {"file_path": "cart.py", "old_string": " - 1", "new_string": ""})


def sent(provider, request=-1):
    return json.dumps(provider.requests[request]["messages"], ensure_ascii=False)


def bash(command):
    return Reply(calls=[("Bash", {"command": command})])


def test_a_prompt_an_approval_a_steer_an_interrupt_and_a_resume(provider, project, chat):
    wait = "while [ ! -e go ]; do sleep 0.02; done"
    provider.script(
        Reply("It is **off by one**.", [FIX]), bash(wait), Reply("Adding the docs", then="hang")
    )
    terminal = chat()
    terminal.enter("Fix the total.", then="Allow? [y/N]")
    assert "│ 2 -     return sum(items) - 1\n│ 2 +     return sum(items)\n" in terminal.text
    assert (terminal.cell("-     return").fg, terminal.cell("+     return").fg) == ("red", "green")
    assert terminal.cell("off by one").bold and "- 1" in (project / "cart.py").read_text()
    terminal.enter("y", then=f"Bash({wait})")
    assert "- 1" not in (project / "cart.py").read_text()
    terminal.enter("Docs too.", then="> Docs too. (waiting)")
    (project / "go").touch()
    terminal.see("Adding the docs")
    assert "Docs too." in sent(provider) and "(waiting)" not in terminal.text
    terminal.enter("Never heard.", then="(waiting)")
    terminal.press(ESC)
    terminal.see("Interrupted.", "> Never heard.\n")
    terminal.press(CTRL_C + CTRL_D)
    assert terminal.ended() == 0
    assert termios.tcgetattr(terminal.inner)[3] & termios.ECHO
    assert terminal.text.count("Adding the docs") == 1 and "─" not in terminal.text

    provider.script("All done.")
    again = chat("--resume", re.search(r"--resume\s+(\S+)", terminal.text)[1])
    again.see("> Fix the total.", "did not finish")
    again.enter("/continue", then="All done.")
    assert "Fix the total." in sent(provider)
    again.idle()
    again.press(UP + UP)
    again.see("─\n> Docs too.")


def test_approvals_take_no_with_a_reason_and_always_but_never_a_half_typed_line(
    provider, project, chat
):
    both = "touch one && touch two"
    typed = threading.Event()
    provider.script(lambda _: typed.wait(10) and bash("touch no"), bash(both), bash(both), "Done.")
    terminal = chat()
    terminal.enter("Go.", then="Type to steer")
    terminal.press("y")
    terminal.see("─\n> y\n")
    typed.set()
    terminal.see("Allow?", "and then answer")
    terminal.enter("", then="─\n?")
    assert not (project / "no").exists()
    terminal.enter("no single files", then=f"│ {both}")
    assert "the user said no: no single files" in sent(provider)
    terminal.enter("a", then="Done.")
    assert terminal.text.count(f"✓ Bash({both})") == 2 and not (project / "no").exists()
    assert load_config(project).permissions.allow == ("Bash(touch:*)",)

    provider.script(bash("mkdir no"), Status(401), "Still here.")
    terminal.idle()
    terminal.enter("Again.", then="Allow?")
    terminal.press(CTRL_C)
    terminal.see("Interrupted.")
    terminal.enter("Hello?", then="check the key")
    terminal.enter("Hello!", then="Still here.")
    assert not (project / "no").exists()


def test_model_and_tool_text_stays_text(provider, project, chat):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b8m\u202e\x01\r[red]<b>:smile:&#x202e;"
    (project / "note").write_text(hostile)
    options = [{"label": hostile, "description": hostile}, {"label": "b"}]
    calls = [
        ("Bash", {"command": "cat note"}),
        ("TodoWrite", {"todos": [{"content": hostile, "status": "pending"}]}),
        ("AskUserQuestion", {"questions": [{"question": hostile, "options": options}]}),
        ("Write", {"file_path": "a\x1b[2J", "content": hostile}),
        ("Bash", {"command": f"touch x # {hostile}\n{'echo filler; ' * 40}touch last"}),
    ]
    provider.script(Reply(f"{hostile} [a](http://a.test)\n```\n{hostile}", calls), "Done.")
    terminal = chat()
    terminal.enter("Go.", then="A number")
    terminal.enter("2", then="Allow?")
    terminal.enter("n", then="touch last")
    terminal.enter("", then="Done.")
    for raw in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e", "\x01"):
        assert raw.encode() not in terminal.raw
    assert terminal.text.count(r"\x1b]0;title\x07\x1b[2J\x9b8m\u202e\x01") >= 8
    assert terminal.text.count("[red]<b>:smile:&#x202e;") >= 8
    assert "a (http://a.test)" in terminal.text
    assert r"\"answer\":\"b\"" in sent(provider)


def test_the_cap_covers_the_whole_chat_and_can_be_raised(provider, chat):
    provider.answer = lambda body: Reply(f"Reply {len(provider.requests)}.", tokens=1000)
    terminal = chat("--cost", "0.12")
    for count in range(1, 10):
        terminal.idle()
        terminal.enter("More.")
        terminal.until(lambda: re.search(f"Reply {count}|Raise the limit", terminal.text))  # noqa: B023
        if "Raise the limit to $0.24" in terminal.text:
            break
    assert 1 < count < 9 and len(provider.requests) == count - 1 and provider.bill <= 120_000
    terminal.enter("lots", then="not an amount")
    terminal.enter("y", then=f"Reply {count}.")
    terminal.idle()
    terminal.enter("/cost", then="This chat has spent")
    assert re.search(r"spent \$([\d.]+) of \$0.24", terminal.text)[1] == str(provider.bill / 1e6)


def test_editing_completion_and_a_narrow_terminal_with_no_colour(provider, project, chat):
    (project / ".env").write_text("")
    (project / "carton.pem").write_text("hidden words")
    provider.script("# Title\n\n`code` and " + "long words " * 8, "Second.")
    terminal = chat("--deny", "Read(*.pem)", columns=36, NO_COLOR="1")
    terminal.idle()
    terminal.press("One\\\rtwo\x1b\r\x1b[200~three\rfour\x1b[201~ @carton.pem @car")
    terminal.see("cart.py")
    assert terminal.text.count("carton") == 1
    terminal.enter(f"{TAB}\r", then="long words")
    assert r"One\ntwo\nthree\nfour @carton.pem @cart.py" in sent(provider)
    assert "def total" in sent(provider) and "hidden words" not in sent(provider)
    terminal.idle()
    assert " ".join(terminal.text.split()).count("long words") == 8
    terminal.press("/res")
    terminal.see("/resume", "/reset")
    terminal.enter("et", then="new conversation")
    terminal.enter("Anew.", then="Second.")
    assert "three" not in sent(provider)
    assert not re.search(rb"\x1b\[(\d+;)*(3|4|9|10)[0-8](;\d+)*m", terminal.raw)
    terminal.idle()
    terminal.enter("/quit")
    assert terminal.ended() == 0


def test_a_plan_a_subagent_and_a_rewind(provider, project, chat):
    looked = threading.Event()
    provider.script(
        Reply(calls=[("Agent", {"agent_type": "explore", "prompt": "Look."})]),
        Reply(calls=[("Read", {"file_path": "cart.py"})]),
        lambda _: looked.wait(10) and "It is off by one.",
        Reply(calls=[("ExitPlanMode", {"plan": "1. Drop the **one**"})]),
        Reply(calls=[FIX]),
        "Fixed.",
    )
    terminal = chat()
    terminal.enter("/plan Fix it.", then="explore, call 1: Read(cart.py)")
    assert " · plan · " in terminal.text
    looked.set()
    terminal.see("1 Drop the one", "the mode is acceptEdits", "Go ahead?")
    terminal.enter("y", then="Fixed.")
    terminal.idle()
    assert " · acceptEdits · " in terminal.text and terminal.cell("-  - 1").fg == "red"
    assert "- 1" not in (project / "cart.py").read_text()
    terminal.enter("/rewind", then="Back to before which?")
    terminal.enter("1", then="Restored: cart.py")
    terminal.see("─\n> Fix it.\n")
    assert "- 1" in (project / "cart.py").read_text()


def test_first_use_asks_for_trust_and_offers_a_local_model(project):
    class Ollama(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"models": [{"name": "tiny:1b"}]}')

    (project / ".norma").mkdir()
    (project / ".norma/config.yaml").write_text("permissions: {mode: acceptEdits}")
    with HTTPServer(("127.0.0.1", 0), Ollama) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with Terminal([], project, OLLAMA_HOST=f"127.0.0.1:{server.server_port}") as terminal:
            terminal.see('permissions.mode = "acceptEdits"', "Trust them")
            assert not load_config(project).trusted
            terminal.enter("y", then="Use which?")
            terminal.enter("1", then="ollama:tiny:1b · acceptEdits")
            terminal.process.terminate()
            assert terminal.ended() == 0
    assert load_config(project).trusted
