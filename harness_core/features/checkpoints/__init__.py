"""Checkpoints of what each turn changes, and going back to before one: files, conversation or both.

Recording: `hooks` hears of each call, and a `recorder` keeps what it changes. `following` takes the sandbox's notice of
each write, `tree` scans the repository where notices are not enough, and `backups` keeps what neither covers.
Storing: `steps` are the records, and `store` holds them with the contents that they name.
Going back: `net_changes` joins the steps, `restoring` plans and makes the changes, and `rewinder` adds the `timeline`.
"""

CHANGES = {"sessions.rewind": ("sessions",), "sessions.undoRewind": ("sessions",)}
