"""MCP and ACP in both directions, the metering proxy, browsers' chat protocols, and OpenTelemetry.

The rule: what another program asks of Norma passes through the same gateway, into the same journal,
as a run's own asks and calls. The protocols' packages are optional, and load on first use
(`extras.py`).

`mcp/`, `acp/`, `proxy/`, `browser/` and `otel.py` each have one subject. They share `child.py` and
`stdio.py`, which carry JSON-RPC; `messages.py`, which reads it within limits; `kept.py`, which
holds a connection open; and `calls.py`, which makes a run of each call from outside.
"""

import logging

log = logging.getLogger(__name__)
