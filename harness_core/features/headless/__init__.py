"""Keeps the agent's commands from waiting for a person who is not there."""
