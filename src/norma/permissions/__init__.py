"""Modes and rules: whether a call may run."""
