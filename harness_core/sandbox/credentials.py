"""The variables that hold the harness's own credentials."""

import os
import re
from collections.abc import Collection

from harness_core.ports.presets import KEY_VARIABLES

_OWN = r"HARNESS_\w*(KEY|TOKEN|SECRET|PASSWORD|DATABASE)|BRAVE_API_KEY$"
_SHORTEST_KEY = 12
"""A shorter value is a placeholder, such as "none", which other variables may hold by chance."""


def shareable_environment(more: Collection[str] = ()) -> dict[str, str]:
    """This process's environment without those variables, and without any other that repeats one of their values."""
    environment = dict(os.environ)
    names = [name for name in environment if name in KEY_VARIABLES or name in more or re.match(_OWN, name)]
    keys = [key for key in map(environment.pop, names) if len(key) >= _SHORTEST_KEY]
    return {name: value for name, value in environment.items() if not any(key in value for key in keys)}
