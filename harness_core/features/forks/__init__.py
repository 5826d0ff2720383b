"""Forks of a session, its title, and finding one again."""

CHANGES = {"sessions.rename": ("sessions",)}
