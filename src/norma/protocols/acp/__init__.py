"""The Agent Client Protocol: driving other agents, and serving Norma's to editors."""

from .guest import AcpAgent

__all__ = ["AcpAgent"]
