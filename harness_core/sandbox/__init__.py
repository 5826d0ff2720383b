"""What plugins, their programs and the agent's tools may reach."""
