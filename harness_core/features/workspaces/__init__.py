"""Workspaces that are checkouts of git repositories."""
