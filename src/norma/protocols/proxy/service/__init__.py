"""The proxy as a service for a team. It holds the real keys, and gives out keys of its own.

The rule: all that a key's holder can do is spend that key's budget. Keys and budgets are changed
only in the journal, which any number of copies may share.

`server.py` takes a request, `keys.py` says whose it is, and `payers.py` gives the run that pays.
"""
