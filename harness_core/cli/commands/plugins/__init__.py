"""`harness plugins`. Each module here adds its subcommands to the group."""

from importlib import import_module

from harness_core.cli.commands.plugins.group import command
from harness_core.storage.names import modules_in

for _name in modules_in(__path__[0]):
    import_module(f"{__name__}.{_name}")

__all__ = ["command"]
