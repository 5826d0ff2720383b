import ledger
from hookspecs import hookimpl


@hookimpl
def register_tools(register):
    register(lambda: f"ledger {ledger.VERSION}", name="balance")
