"""Facts and blocks: saving, recalling, consolidating and forgetting them."""

CHANGES = {"data/wiki/.history/log.jsonl": ("memory",)}
