"""Pi's events and tools, by what each needs of the harness."""

GUARDS = frozenset({"input", "tool_call", "tool_result", "context"})
REWRITING = frozenset({"before_agent_start", "context", "message_end"})
OF_A_TURN = frozenset(
    {"before_agent_start", "agent_start", "turn_start", "turn_end", "agent_end", "agent_before_settle", "agent_settled"}
    | {"message_start", "message_end", "model_select", "before_provider_request", "after_provider_response"}
)
FIRED = frozenset(
    {*GUARDS, *OF_A_TURN, "tool_execution_start", "tool_execution_end"}
    | {"session_start", "session_shutdown", "session_before_compact", "session_compact"}
    | {"session_info_changed", "ui_prompt_start", "ui_prompt_end"}
)
NEVER = frozenset(
    {"project_trust", "user_bash", "session_before_tree", "session_tree", "session_compact_failed", "message_update"}
    | {"tool_execution_update", "context_with_system", "before_provider_headers", "provider_stream_event"}
    | {"thinking_level_select", "cache_warming_decision", "mcp_servers_change"}
    | {"session_before_fork", "session_before_switch"}
)
TOOLS = ("read", "write", "edit", "bash", "grep", "find", "ls")
"""The tools that Pi and the harness both have."""
OTHER_TOOLS = (
    *("bash_job", "web_fetch", "web_search", "ask_user", "skill", "run_agent", "update_tasks", "plugin_propose"),
    *("memory_search", "memory_save", "wiki_read", "wiki_write", "history_search"),
    *("present_plan", "mcp_list_tools", "mcp_call_tool"),
)
"""The harness's other tools. Another tool's plugin that uses one of these names gets a number after it."""
OURS = ("memory.saved", "memory.block.changed", "wiki.page.saved", "history.run.ended")
"""For the file that `"harness": {"hooks": …}` names."""
