"""The host's own plugins. Each is a folder, found by its place, with any of these files:

    hooks.py       `NameHooks`: its private hooks (`api/hookspecs.py`) and, with a `harness.toml`, public ones
    methods.py     `NameMethods`: the group `harness.name.…`
    commands.py    `command`: `harness name …`, with its completions
    checks.py      `checks`: what `harness doctor` says of it

Every harness imports each `hooks.py`, so that loads the rest of its folder only when it is needed.
"""
