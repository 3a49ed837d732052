"""The inspector and the playground: pages drawn from the journal, and the server for them.

Pages are built with `markup.h`, which escapes every string that was not made as markup, and are
served only on loopback and under a token.

Read `server.py` first: it routes each address to a function that returns a `View`, which `frame.py`
makes into a page. The pages are in `listing.py`, `session.py`, `approvals.py`, `spend.py` (with
`budgets.py`), `jobs.py`, `cycles.py` (with `judgements.py`) and `playground/`. A session is read by
`reading.py` and drawn by `steps.py`, `waits.py`, `costs.py`, `sent.py` and `attachments.py`; a
call's input is drawn by `inputs.py`, `edits.py`, `questions.py` and `gist.py`. `parts.py` has the
pieces that pages share, and `static/` their styles and scripts.
"""
