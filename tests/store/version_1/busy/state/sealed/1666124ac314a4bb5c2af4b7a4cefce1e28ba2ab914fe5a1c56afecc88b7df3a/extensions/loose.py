from hookspecs import hookimpl


@hookimpl
def register_tools(register):
    register(lambda: "from a loose file", name="loose")
