"""Skills, prompts and rules."""
