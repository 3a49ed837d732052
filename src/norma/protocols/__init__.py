"""MCP and ACP in both directions, the metering proxy, and OpenTelemetry."""

import logging

log = logging.getLogger(__name__)
