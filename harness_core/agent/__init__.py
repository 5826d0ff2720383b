"""The turn loop and its records."""
