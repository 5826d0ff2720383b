"""`ctx.hooks`: one plugin calls a hook that a plugin has declared, and others answer."""
