"""What the agent's commands find round them: no person to wait for, and a `harness` command that works."""
