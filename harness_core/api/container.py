"""Giving features, method groups and checks the parts of the harness that they name."""

import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

from harness_core.storage.forks import in_each_process


class Container:
    """One harness's objects, by type.

    As a test names its fixtures, a constructor names what it needs by its annotations. Any other class that is named,
    such as another feature's, is made in the same way, once. One that must be closed with the harness names the
    `ExitStack`, and adds itself to that.
    """

    def __init__(self, given: Mapping[Any, object]) -> None:
        self._objects: dict[Any, Any] = {**given, Container: self}
        in_each_process(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def get[T](self, kind: type[T]) -> T:
        with self._lock:
            if kind not in self._objects:
                self._objects[kind] = self.call(kind)
            found: T = self._objects[kind]
            return found

    def call[T](self, function: Callable[..., T], **given: object) -> T:
        """Call a function or a class with `given`, and with what its other parameters name."""
        annotations = inspect.get_annotations(
            inspect.getattr_static(function, "__init__") if isinstance(function, type) else function
        )
        named = {name: self.get(kind) for name, kind in annotations.items() if name not in (*given, "return")}
        return function(**named, **given)
