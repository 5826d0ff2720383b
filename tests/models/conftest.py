import os
import socket
from contextlib import ExitStack
from dataclasses import replace

import pytest

from fault_server import KEY, FaultServer
from harness_core.ports.presets import PRESETS
from strict_services import SERVICES, StrictServer
from wire_formats import FORMATS

# Else the clouds' libraries look for credentials at a metadata address. Google's reads this as it is imported.
os.environ.update(
    NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", AZURE_TOKEN_CREDENTIALS="EnvironmentCredential"
)


@pytest.fixture
def faults(home, monkeypatch):
    """A server that the three main providers lead to. Any other address ends at a closed port, as its proxy."""
    with FaultServer() as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for preset in (PRESETS["anthropic"], PRESETS["openai"]):
            monkeypatch.setenv(preset.url_variable, server.url)
            monkeypatch.setenv(preset.key_variable, KEY)
        monkeypatch.setattr("harness_core.models.model._FIRST_WAIT", 0.01)
        yield server


@pytest.fixture(params=[format.provider for format in FORMATS.values()])
def provider(request, faults, monkeypatch):
    monkeypatch.setenv("HARNESS_MODEL", f"{request.param}:scripted")
    return request.param


@pytest.fixture
def play(home, faults):
    """Run a turn in which the server takes these acts."""

    def play(*acts, **options):
        faults.play(*acts)
        return home.run(**options)

    return play


@pytest.fixture
def strict(home, faults):
    """Start the strict mock of a service, with an account that leads to it. `server.run` takes a turn there."""
    with ExitStack() as servers:

        def start(name, **changes):
            service = replace(SERVICES[name], **changes)
            server = servers.enter_context(StrictServer(service))
            url = server.url + "/projects/p/locations/global" * (name == "vertex")
            account = home.harness.accounts.add(
                service.provider, name=f"strict {server.server_port}", url=url, key=KEY, check=False
            )

            def run(*acts, **options):
                server.play(*acts)
                return home.run(**{"model": f"{service.provider}:{service.model}", "account_id": account.id} | options)

            server.run = run
            return server

        yield start
