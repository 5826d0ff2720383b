import os

import pytest
from hypothesis import HealthCheck, settings
from packages import index  # noqa: F401

from support import Home

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    if os.environ.get("HARNESS_SOAK"):
        for item in items:
            item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A throwaway harness and working folder, whose model is a script on a loopback server."""
    with Home.opened(tmp_path, monkeypatch) as made:
        monkeypatch.setenv("HARNESS_SEMANTIC", "off")  # in case the extra is installed
        yield made
