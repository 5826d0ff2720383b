"""The inside of a sandbox: entering its bounds, and the parent process that watches over it.

A sandbox starts with the first command of a session, so this package imports only light parts of the standard library.
"""
