"""Outbound TLS trusts the system's store, or else the authorities that the environment names."""

import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trustme

from fault_server import FaultServer, status
from harness_core import HarnessError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests cannot add to the keychain")


@pytest.fixture
def authority(tmp_path, monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    (made := trustme.CA()).cert_pem.write_to_path(tmp_path / "authority.pem")
    return made


@pytest.fixture
def server(authority):
    """It notes the paths of the GETs that reach it, as it does all POSTs."""
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
    with FaultServer(tls) as made:
        made.listing = lambda handler: (made.seen.append(handler.path), status(404)(handler))
        yield made


@pytest.fixture
def add_to_system_store(tmp_path, monkeypatch):
    """As on a Mac, the store is then not where Python's own OpenSSL looks."""

    def add():
        nowhere = ssl.get_default_verify_paths()._replace(cafile=None, capath=None)
        monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: nowhere)
        monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [str(tmp_path / "authority.pem")])

    return add


def model(home, url):
    home.harness.accounts.add("openai", key="placeholder-key", name="secure", url=url, check=False)
    home.run(model="openai:scripted", account_id="secure")
    home.harness.accounts.remove("secure")


def attachment(home, url):
    home.run(attachments=[f"{url}/notes.txt"])


def marketplace(home, url):
    with suppress(HarnessError):
        home.harness.marketplaces.add(f"{url}/marketplace.json")


@pytest.mark.parametrize("connect", [model, attachment, marketplace])
@pytest.mark.parametrize("place", ["system", "SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_an_authority_counts_only_once_it_is_added(home, server, add_to_system_store, monkeypatch, connect, place):
    connect(home, server.url)
    assert not server.seen
    if place == "system":
        add_to_system_store()
    elif place == "SSL_CERT_FILE":
        monkeypatch.setenv(place, str(home.folder / "authority.pem"))
    else:
        subprocess.run(["openssl", "rehash", home.folder], check=True)
        monkeypatch.setenv(place, str(home.folder))
    connect(home, server.url)
    assert server.seen


@pytest.mark.parametrize("connect", [model, attachment, marketplace])
def test_the_systems_store_vouches_only_for_the_name_in_a_certificate(home, server, add_to_system_store, connect):
    add_to_system_store()
    connect(home, server.url.replace("127.0.0.1", "localhost"))
    assert not server.seen


def test_a_silent_server_holds_up_no_other_handshake(home, server, add_to_system_store):
    add_to_system_store()
    with ThreadPoolExecutor() as pool, socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        pool.submit(marketplace, home, f"https://127.0.0.1:{silent.getsockname()[1]}")
        with silent.accept()[0] as held:
            assert held.recv(1)
            pool.submit(attachment, home, server.url).result(30)
    assert server.seen


def test_a_turn_without_tls_does_not_load_the_store(home):
    code = "import sys, harness_core; harness_core.Harness().sessions.run('go'); print('truststore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
