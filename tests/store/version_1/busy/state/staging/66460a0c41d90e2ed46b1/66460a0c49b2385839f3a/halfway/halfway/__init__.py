from hookspecs import hookimpl


@hookimpl
def register_tools(register):
    register(lambda: "never", name="halfway")
