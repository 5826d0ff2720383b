"""Talking to MCP servers. Only this package imports the SDK and asyncio, and only when a server is first used."""

import logging

# The SDK logs, with tracebacks, the failures that we report as results.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
