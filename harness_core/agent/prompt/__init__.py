"""What the model is told: sections, context profiles, skills, prompts and rules."""
