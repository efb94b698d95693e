"""Tools that MCP servers provide. The SDK is imported only when a server starts."""
