"""Checkpoints of what each turn changes, and going back to before one: files, conversation or both."""

CHANGES = {"sessions.rewind": ("sessions",), "sessions.undoRewind": ("sessions",)}
