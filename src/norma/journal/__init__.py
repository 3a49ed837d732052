"""The append-only record of every session.

The rule: only facts are stored, by one writer for each session, and all else is worked out from
them. What a release has stored must open in every later one.

Start at `facts.py`, which is the stored format, and `state.py`, which folds facts into where a
session stands. A run appends through `writer.py`. `store.py` says what storage must do, and
`opening.py` picks one: `memory.py`, or the SQL of `tables.py` in `sqlite.py` or `postgres/`. The
rest work on top of any storage: `approvals.py`, `branches.py`, `erasing.py`, `jsonl.py`,
`owners.py`, `search.py`, `spending.py` and `timeline.py`.

A long session also keeps a snapshot of its state, so that it opens without reading every entry.
That is only a cache, and can be as large as the entries since the last summary.
"""
