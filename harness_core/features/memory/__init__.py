"""Facts and blocks: saving, recalling, consolidating and forgetting them."""
