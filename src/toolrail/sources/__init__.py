"""Tools that can be called, from an MCP config or an OpenAPI file."""

from toolrail.sources.opening import SourceError, open_tools
from toolrail.sources.tools import RemoteTool, ToolError

__all__ = ["RemoteTool", "SourceError", "ToolError", "open_tools"]
