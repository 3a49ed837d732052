"""Limits, prices and the ledger that keeps them.

The rule: an ask's worst case is held before it leaves, and is refused unless what is spent and held
stays within every limit above it. Amounts are whole micro-dollars.

A user writes a `Budget` (`budget.py`), which opens as a `Scope` (`ledger.py`). `reach.py` finds the
scopes around the running code. `table.py` and `prices.py` say what an ask can cost, and `reserve`
in `bounds.py` holds that: in this process's scopes, in named budgets (`named.py`, over the rows of
`accounts.py`, with `alerts.py`), and in the scopes of other processes (`borrowing.py` and
`lending.py`).
"""
