"""The host's own plugins. Each is a folder, found by its place, with any of these files:

    hooks.py       `NameHooks`: its private hooks (`api/hookspecs.py`) and, with a `harness.toml`, public ones
    methods.py     `NameMethods`: the group `harness.name.…`
    commands.py    `command`: `harness name …`, with its completions
    checks.py      `checks`: what `harness doctor` says of it

Every harness imports each `hooks.py`, so that loads the rest of its folder only when it is needed. It does so
inside the hook, through the `Container` where the object has needs of its own.

Nothing outside imports a feature, and features import each other only downwards:

    memory > wiki > history, proposals > inbox        apps > secrets

The others import none. `authors.py` is no feature, and any may use it. To be heard by a feature above it, or by one
that may not be there, a feature calls a private hook. So one that no other imports can be deleted.
"""
