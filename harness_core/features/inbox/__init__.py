"""What agents propose, until a person accepts or rejects it."""

CHANGES = {"data/inbox": ("inbox",)}
