"""The terminal's themes, which plugins bring."""
