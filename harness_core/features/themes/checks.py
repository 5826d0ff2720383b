"""What `harness doctor` says of themes."""

from collections.abc import Iterator

from harness_core.api.checks import Check
from harness_core.errors import NotFound, PluginError
from harness_core.features.themes.methods import ThemesMethods


def checks(themes: ThemesMethods) -> Iterator[Check]:
    """Whether the saved theme can be used."""
    try:
        if theme := themes.get():
            yield Check("theme", "ok", theme.id)
    except (NotFound, PluginError) as error:
        yield Check("theme", "warning", error.message, error.fix)
