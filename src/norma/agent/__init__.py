"""Agents, sessions and the loop."""
