"""The secret broker: a shell command gets the secrets that it names, and no other command does."""

CHANGES = {"state/broker.json": ("secrets",)}
