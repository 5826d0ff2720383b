"""The one road that every tool call takes, and the gate on it."""
