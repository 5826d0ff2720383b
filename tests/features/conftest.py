import os
import shutil
import sys

import mcp_fake
import pytest


@pytest.fixture
def add(home):
    """Connect the fake server, as `fake` unless it is given another name."""
    command = [sys.executable, "-S", mcp_fake.__file__]
    return lambda name="fake", **options: home.harness.apps.add(name, command=command, **options)


@pytest.fixture
def remote():
    with mcp_fake.Remote() as server:
        yield server


@pytest.fixture
def npm_program():
    """A program of the pinned MCP packages, which `.ci/setup.d/70-mcp.sh` installs."""
    folder = os.environ.get("MCP_PROGRAMS")
    if not (folder and shutil.which("node")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("run: source .ci/setup.d/70-mcp.sh")
    return lambda name: os.path.join(folder, name)
