"""Models, and the accounts that they are reached through."""
