"""Exporting and forgetting all that is held of one user. Each feature adds its part through a hook."""
