"""Evalwright: an evaluation lab for LLM apps and agents, served over MCP."""

__version__ = "0.1.0"
