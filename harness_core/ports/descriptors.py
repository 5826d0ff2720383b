"""The application's own features, as listings show them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NewType

from harness_core.errors import UsageError
from hookspecs.frozen import Frozen

ProductName = NewType("ProductName", str)
"""What the model and connected apps are told that this program is."""


class PluginDescriptor(Frozen, frozen=True, forbid_unknown_fields=True):
    """It is inert: it names what the application already supplies, and adds nothing to a turn."""

    id: str
    title: str = ""
    description: str = ""
    tools: Sequence[str] = ()
    sections: Sequence[str] = ()
    tool_groups: Sequence[str] = ()
    switchable: bool = False
    """Whether the application has a switch for it. The harness never does."""
    enabled: bool = True
    settings: Any = None
    """Any JSON, for the application's own screens."""
    code: str | Sequence[str] = ()
    """Where its source is, for the reader. Nothing is imported."""
    version: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,99}", self.id):
            raise UsageError(f"{self.id[:100]!r} is not a valid id: use lower-case letters, digits, '-', '_' and '.'.")
        if any(isinstance(names, str) for names in (self.tools, self.sections, self.tool_groups)):
            raise UsageError(f"The tools, sections and tool groups of {self.id} must be lists of names.")

    @property
    def items(self) -> list[tuple[Any, str]]:
        """The kind and name of each thing that it claims."""
        kinds = {"tool": self.tools, "section": self.sections, "toolGroup": self.tool_groups}
        return [(kind, name) for kind, names in kinds.items() for name in names]


class Descriptors:
    """The descriptors that a harness has been given, by id."""

    def __init__(self, descriptors: Iterable[PluginDescriptor]) -> None:
        given = list(descriptors)
        for (kind, name), count in Counter(item for one in given for item in [("id", one.id), *one.items]).items():
            if count > 1:
                raise UsageError(f"The descriptors name the {kind} {name!r} twice.")
        self.by_id = {descriptor.id: descriptor for descriptor in given}
