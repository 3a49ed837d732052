"""What a tool is, and the tools that come with Norma."""

from .context import Context
from .functions import tool
from .tool import Tool

__all__ = ["Context", "Tool", "tool"]
