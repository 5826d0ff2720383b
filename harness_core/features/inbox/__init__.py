"""What agents propose, until a person accepts or rejects it."""
