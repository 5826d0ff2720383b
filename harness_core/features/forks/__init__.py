"""Forks of a session, its title, and finding one again."""
