"""The pytest plugin. Every pytest run on the machine loads this, so it imports the rest only when a test asks."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness_core.testing.kit import Kit


@pytest.fixture
def harness_kit(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Kit]:
    """A throwaway harness and working folder, with a scripted model and real workers."""
    from harness_core.testing.kit import Kit

    with Kit.opened(tmp_path, monkeypatch) as kit:
        yield kit
