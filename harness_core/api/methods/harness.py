"""`harness.…`: the harness about itself."""

import inspect
from typing import Any

from harness_core.api import table
from harness_core.api.checks import Check, run_checks
from harness_core.api.container import Container
from hookspecs.frozen import Frozen


class MethodInfo(Frozen, frozen=True):
    name: str
    description: str
    params: dict[str, Any]


class HarnessMethods:
    def __init__(self, container: Container) -> None:
        self._container = container

    @table.method
    def doctor(self) -> list[Check]:
        """Check the sandbox, the model and the plugins."""
        return list(run_checks(self._container))

    @table.method
    def methods(self) -> list[MethodInfo]:
        """Every method, with the JSON Schema of its parameters."""
        return [
            MethodInfo(name, inspect.getdoc(function) or "", table.signature_of(function).schema())
            for name, function in table.all_methods().items()
        ]
