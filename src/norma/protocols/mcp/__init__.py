"""The Model Context Protocol: using servers, and being one."""

from .project import mcp_toolsets
from .servers import Elicitation, Servers
from .serving import ToolServer

__all__ = ["Elicitation", "Servers", "ToolServer", "mcp_toolsets"]
