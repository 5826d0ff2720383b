"""Plugins that an agent proposes."""

from hookspecs.frozen import Frozen


class File(Frozen, frozen=True, forbid_unknown_fields=True):
    path: str
    content: str
