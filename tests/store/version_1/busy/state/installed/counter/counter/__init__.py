from hookspecs import hookimpl


def count(ctx) -> str:
    """Count one more."""
    ctx.state["count"] = ctx.state.get("count", 0) + 1
    return f"count {ctx.state['count']}"


@hookimpl
def register_tools(register):
    register(count)
