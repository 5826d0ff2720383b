"""The rules and the person, applied to the sandbox: which hosts are reached, and which more paths a command gets."""
