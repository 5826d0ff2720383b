"""What a command is written with, whether it is one of the `cli` or a feature's. Start at `derived`."""
