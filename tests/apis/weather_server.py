"""An MCP server with one tool, spoken to over its standard streams."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("weather", log_level="ERROR")


@server.tool()
def weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is sunny and 21 degrees in {city}."


if __name__ == "__main__":
    server.run()
