"""A general agent for `run_agent`. It is a file, `agents/general.md`, and needs no hooks."""
