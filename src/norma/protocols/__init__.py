"""MCP and ACP, in both directions."""
