"""Finding text in the Wiki and in past runs: by its words, and with the `[semantic]` extra by its meaning too."""
