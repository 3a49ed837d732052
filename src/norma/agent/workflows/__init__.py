"""Durable workflows: a function whose steps are recorded, and replayed when it is run again.

Start at `workflow.py` and `flow.py`, which users see. `driver.py` runs the function until it ends
or can go no further. `steps.py` takes each step, from the record or for real, in the order that
`order.py` keeps. The kinds of step are in `functions.py`, `calls.py`, `runs.py` and `waits.py`.
"""
