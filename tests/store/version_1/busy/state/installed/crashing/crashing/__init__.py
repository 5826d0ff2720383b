import os
from hookspecs import hookimpl


@hookimpl
def register_tools(register):
    register(lambda: os._exit(1), name="crash")
