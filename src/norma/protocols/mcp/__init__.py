"""The Model Context Protocol: using servers, and being one."""
