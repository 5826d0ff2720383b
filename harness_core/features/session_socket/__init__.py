"""Letting the `harness` command work from an agent's shell."""
