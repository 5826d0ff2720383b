"""The host's own plugins. Each is a folder, whose files are found by their names: see docs/architecture.md.

Every harness imports each `hooks.py`, so that loads the rest of its folder only when it is needed. It does so
inside the hook, through the `Container` where the object has needs of its own.

Nothing outside imports a feature. One that imports others names them in its `needs.txt`, and is left out if one of
them is deleted. `authors.py` is no feature, and any may use it. To be heard by a feature that it does not need, a
feature calls a private hook.
"""
