"""Keys and commands that act beside the model, on a real pseudo-terminal."""

import json
import subprocess
import threading

import pytest
from chat.terminal import CTRL_D, ESC, SHIFT_TAB
from provider import Reply

from norma.config import load_config

pytestmark = pytest.mark.slow


def sent(provider):
    return json.dumps(provider.requests[-1]["messages"], ensure_ascii=False)


def write(name):
    return Reply(calls=[("Write", {"file_path": name, "content": "hi"})])


def test_the_mode_and_the_rules_change_at_once_during_a_run(provider, project, chat):
    switched, denied = threading.Event(), threading.Event()
    provider.script(
        lambda _: switched.wait(20) and write("unasked"),
        lambda _: denied.wait(20) and write("forbidden"),
        "Done.",
    )
    terminal = chat("--mode", "default")
    terminal.idle()
    terminal.enter("Go.", then="Type to steer")
    terminal.until(lambda: provider.requests)
    terminal.press(SHIFT_TAB)
    terminal.see(" · acceptEdits · ")
    switched.set()
    terminal.see("✓ Write(unasked)")
    terminal.enter("/permissions deny Edit(forbidden)", then="Denied until")
    terminal.enter("/context", then="Results of Write")
    denied.set()
    terminal.see("Done.")
    assert not (project / "forbidden").exists() and "/context" not in sent(provider)

    provider.script(write("one"), write("two"), "Both.")
    terminal.idle()
    terminal.enter("/mode default", then="Mode: default")
    terminal.enter("More.", then="Always allows: all edits")
    terminal.enter("a", then="Both.")
    assert (project / "two").exists() and terminal.text.count("Why:") == 1
    terminal.enter("/permissions allow bash(make:*)", then="✗")
    terminal.enter("/permissions allow Bash(make:*)", then="Always allowed")
    assert load_config(project).permissions.allow == ("Bash(make:*)",)
    terminal.enter("/permissions forget Bash(make:*)", then="No longer")
    assert load_config(project).permissions.allow == ()


def test_esc_a_paste_a_typed_command_and_a_background_job(provider, project, chat):
    job = {"command": "until [ -e go ]; do sleep 0.05; done", "run_in_background": True}
    provider.script(
        Reply("Deleting", then="hang"),
        Reply(calls=[("Bash", job), ("Bash", job | {"command": "sleep 600"})]),
        "Started.",
        "It has ended.",
    )
    terminal = chat("--yes", SOME_TOKEN="made-up-secret-123")
    terminal.enter("Delete the docs.", then="Deleting")
    terminal.press(ESC)
    terminal.see("Interrupted.")
    terminal.enter("!echo $((6 * 7)) $SOME_TOKEN", then="Exit code 0.")
    log = "".join(f"row {n}\r" for n in range(300))
    terminal.press(f"Build \x1b[200~{log}\x1b[201~")
    terminal.enter("now.", then="Started.")
    assert "> Build [Paste 1: 300 lines]" in terminal.text and "row 7" not in terminal.text
    told = sent(provider)
    assert told.index("Delete the docs.") < told.index("withdrawn") < told.index("Build row 0")
    assert r"row 299\nnow." in told and r"\n42 " in told and "made-up-secret" not in told
    terminal.idle()
    (project / "go").touch()
    terminal.see("It has ended.")
    assert "<task-id>task_1<" in sent(provider)
    terminal.press(CTRL_D)
    assert terminal.ended() == 0 and "Stopped in the background: sleep 600" in terminal.text


def test_diff_shows_and_undo_takes_back_what_tools_and_commands_did(provider, project, chat):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    remove = Reply(calls=[("Bash", {"command": "rm cart.py"})])
    provider.script(write("AGENTS.md"), "Written.", remove, "Removed.")
    terminal = chat("--yes")
    terminal.enter("/init", then="Written.")
    assert "Write AGENTS.md" in sent(provider)
    terminal.idle()
    terminal.enter("Tidy up.", then="Removed.")
    terminal.enter("/diff 1", then="cart.py  deleted\n│ 1 - def total(items):")
    assert "AGENTS.md  new" not in terminal.text
    terminal.enter("/diff", then="AGENTS.md  new\n│ 1 + hi")
    terminal.enter("/mode default", then="Mode: default")
    terminal.enter("/undo", then="Restored: cart.py")
    terminal.see("─\n> Tidy up.\n", " · default · ")
    assert (project / "cart.py").exists() and (project / "AGENTS.md").exists()
