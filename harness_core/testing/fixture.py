"""The pytest plugin. Every pytest run on the machine loads this, so it imports the rest only when a test asks."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness_core.testing.kit import Kit


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "Run the plugins that harness_kit loads in this process, unconfined, for breakpoint() and coverage."
    parser.addoption("--harness-in-process", action="store_true", help=about)


@pytest.fixture
def harness_kit(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, pytestconfig: pytest.Config) -> Iterator[Kit]:
    """A throwaway harness and working folder, with a scripted model and real workers."""
    from harness_core.testing.kit import Kit

    with Kit.opened(tmp_path, monkeypatch) as kit:
        if pytestconfig.getoption("harness_in_process"):
            kit.run_in_process(monkeypatch)
        yield kit
