import scales
from hookspecs import hookimpl


@hookimpl
def register_tools(register):
    register(lambda: f"scales {scales.VERSION}", name="weigh")
