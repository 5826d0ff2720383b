"""Importing a plugin in its worker, in surroundings like those of an installed package."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from typing import Any

from harness_core.worker import wire
from harness_core.worker.contract import ContractError, carrier_of, resolve


def import_entries(load: wire.Load) -> list[object]:
    """The objects that carry the plugin's hooks."""
    for top in (re.split("[.:]", entry)[0] for entry in load.entries):
        if find_spec(top):  # importing it would give the other module, and so no hooks
            raise ContractError(f"Python already has a module {top!r}. Give the plugin's module another name.")
    sys.path += load.import_paths
    sys.meta_path.insert(0, _ForkByDefault())
    sys.meta_path.append(_OwnMetadata(load.plugin_id, load.version))
    return [carrier_of(resolve(entry), load.entry_arguments) for entry in load.entries]


class _ForkByDefault:
    """Has `multiprocessing` fork, if it is imported. Its other ways need a program and a socket, which are refused."""

    def find_spec(self, name: str, *args: object) -> ModuleSpec | None:
        if name != "multiprocessing" or not (spec := PathFinder.find_spec(name)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            module.set_start_method = partial(module.set_start_method, force=True)  # so that a plugin may set it again
            module.set_start_method("fork")

        loader.exec_module = exec_module
        return spec


class _OwnMetadata:
    """Answers `importlib.metadata.version(NAME)` for a plugin that came as source, and so has no `.dist-info`."""

    def __init__(self, plugin_id: str, version: str) -> None:
        self._id = plugin_id
        self._text = f"Name: {plugin_id}\nVersion: {version or 0}\n"

    def find_spec(self, *args: object) -> None:
        return None

    def find_distributions(self, context: Any) -> Iterator[object]:
        from importlib.metadata import Distribution

        text = self._text

        class Own(Distribution):
            def read_text(self, filename: str) -> str | None:
                return text if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        if re.sub(r"[-_.]+", "-", context.name or "").lower() == self._id:
            yield Own()
