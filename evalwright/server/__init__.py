"""Transports: the MCP adapter and the command line."""
