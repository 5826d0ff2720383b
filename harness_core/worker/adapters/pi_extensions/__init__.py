"""Pi's extensions, behind our hooks. It imports only what any plugin may, so its own imports are relative.

In Node, `host.mjs` runs them on what `pi.mjs` loads of Pi, and passes each call and question down `wire.mjs`.
`node.py` is our end of that. `bridge.py` says which hook fires which event, `session.py` answers what an extension
asks, and `shapes.py` converts between the types.
"""
