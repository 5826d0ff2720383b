"""The host's own plugins. Each is a folder, whose files are found by their names: see docs/architecture.md.

Every harness imports each `hooks.py`, so that loads the rest of its folder only when it is needed. It does so
inside the hook, through the `Container` where the object has needs of its own.

Nothing outside imports a feature, and features import each other only downwards:

    memory > wiki > history        wiki, proposals > inbox        apps > secrets
    session_control > forks > checkpoints        session_control > modes

`authors.py` is no feature, and any may use it. To be heard by a feature above it, or by one that may not be there, a
feature calls a private hook. So one that no other imports can be deleted.
"""
