"""Agents that plugins bring, and the tool that hands them a task."""

TOOL = "run_agent"
