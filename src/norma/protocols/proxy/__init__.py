"""The metering proxy: another program's asks, under the same ledger and journal as our own.

The rule: a request whose cost has no known bound is refused, and the program gets stand-ins for the
keys in its environment (`upstreams.py`).

`forwarder.py` sorts the requests. `wires.py` and `contents.py` read an ask, `pricing.py` bounds its
cost, `passage.py` sees it through, and `relay.py` forwards. Other paid requests are in
`fixed_costs.py` and `batches.py`. All money is held and settled by `metered.py`.

`launch.py` puts a command behind its own `server.py`, with `agents/` and `network.py`: for `norma
cap` (`program.py`) and for an ACP agent (`meter.py`). `service/` is the same proxy for a team.
"""
