"""Connected apps: the tools of MCP servers, and those that the application exposes."""

LIST_TOOLS, CALL_TOOL = "mcp_list_tools", "mcp_call_tool"
CONNECTIONS_FILE = "connections.json"
SWITCH_PREFIX = "apps:app:"

CHANGES = {"plugins": ("apps",), f"state/{CONNECTIONS_FILE}": ("apps", "plugins"), "apps.login": ("apps",)}
