"""Facts and blocks, the evidence gate, and consolidation."""
