"""What a tool is, and the tools that come with Norma."""

from .context import Context
from .functions import tool
from .sets import coding_tools, terminal_tools
from .tool import Tool

__all__ = ["Context", "Tool", "coding_tools", "terminal_tools", "tool"]
