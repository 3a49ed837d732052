"""A prompt that is too long is refused, within a cap on memory."""

import os
import resource
from threading import Thread

import pytest
from capped import norma_capped, only_linux
from chat.terminal import flags_for

pytestmark = [pytest.mark.slow, only_linux]


def test_a_piped_line_with_no_end(provider, project):
    code, said = norma_capped(*flags_for(provider), cwd=project, stdin="/dev/zero")
    assert (code, "up to 4 MB" in said, provider.requests) == (2, True, [])


def test_a_paste_that_is_too_long_is_left_out_and_what_was_typed_is_kept(chat, provider):
    provider.script("Done.")
    terminal = chat()
    resource.prlimit(terminal.process.pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    terminal.idle()
    keys = f"Read \x1b[200~{'x' * 13_000_000}\x1b[201~\x1b[200~a\r\nb\x1b[201~".encode()
    (paster := Thread(target=os.write, args=(terminal.fd, keys), daemon=True)).start()
    terminal.see("Not taken: a prompt may be up to 4 MB")
    paster.join()
    terminal.enter("", then="Done.")
    assert provider.requests[0]["messages"][-1]["content"].endswith(">\n\nRead a\nb")
