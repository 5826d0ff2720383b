"""Pi's extensions, behind our hooks. It imports only what any plugin may, so its own imports are relative.

`host.mjs` loads them in Node, and passes each call and question on. `node.py` is our end of that. `bridge.py` says
which hook fires which event, `session.py` answers what an extension asks, and `shapes.py` converts between the types.
"""
