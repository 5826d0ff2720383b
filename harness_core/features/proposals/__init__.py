"""Plugins that an agent proposes."""
