"""Skills, prompts and rules."""

CHANGES = {
    "plugins": ("skills",),
    "data/registry/skills": ("plugins", "skills", "commands", "prompt"),
    "data/registry/prompts": ("plugins", "skills", "commands"),
    "data/registry/rules": ("plugins", "skills", "prompt"),
}
