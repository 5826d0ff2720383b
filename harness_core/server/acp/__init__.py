"""The Agent Client Protocol, by which an editor uses the harness as its agent."""
