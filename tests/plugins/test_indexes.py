"""Plugins come from the index that the person has set, wherever they set it."""

import base64
import hashlib
import os

import pytest

from harness_core.errors import PluginError
from harness_core.testing.loopback import LoopbackServer, QuietHandler


class Private(QuietHandler):
    """Has one wheel under each path, and wants a password."""

    def do_GET(self):
        wheel = self.server.wheels[self.path.split("/")[1]]
        link = f'<a href="{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}">{wheel.name}</a>'
        body = wheel.read_bytes() if self.path.endswith(".whl") else link.encode()
        is_known = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:50%').decode()}"
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def settings(home, index, monkeypatch):
    """Writes a file of settings, in which `{right}` and `{wrong}` are indexes with versions 1 and 2 of a plugin."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home.folder / "config"))
    with LoopbackServer(Private) as server:
        server.wheels = {"right": index.plugin("p", "1", ""), "wrong": index.plugin("p", "2", "")}
        urls = {name: f"{server.origin.replace('//', '//me:50%25@')}/{name}" for name in server.wheels}
        monkeypatch.setenv("https_proxy", server.origin)  # so that a fault cannot reach the public index

        def write(name, text):
            (path := home.folder / "config" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.format(bare=f"{server.origin}/right", **urls), newline="")
            return urls

        yield write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pip/pip.conf", "\ufeff[global]\r\nIndex_URL = {right}\r\nno-binary = :all:\r\nfind-links = /not/there\r\n"),
        ("pip/pip.conf", "[install]\nindex-url = {right}\nextra-index-url = {wrong}\n[global]\nindex-url = {wrong}\n"),
        ("uv/uv.toml", 'index-url = "{wrong}"\n[pip]\nindex-url = "{right}"\nno-binary = [":all:"]\n'),
        (
            "uv/uv.toml",
            'index = [{{url = "{wrong}", explicit = true}}, {{url = "{wrong}", default = true}},'
            ' {{name = "ours", url = "{bare}"}}]',
        ),
    ],
)
def test_a_plugin_comes_from_the_index_in_a_file_of_settings(home, settings, monkeypatch, name, text):
    settings(name, text)
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "50%")
    assert home.harness.plugins.install("p").version == "1"


def test_a_variable_overrides_the_files_and_a_broken_file_does_not_lead_to_the_public_index(
    home, settings, monkeypatch
):
    urls = settings("pip/pip.conf", "index-url = {right}\n")
    with pytest.raises(PluginError, match=r"pip\.conf: it is not a valid INI file in UTF-8\.$"):
        home.harness.plugins.install("p")
    settings("uv/uv.toml", '[[index]]\nurl = "{wrong}"\n')
    monkeypatch.setenv("PIP_INDEX_URL", urls["right"])
    assert home.harness.plugins.install("p").version == "1"


def test_an_extra_index_in_a_variable_leaves_the_main_one_of_a_file(home, settings, monkeypatch):
    settings("pip/pip.conf", "[global]\nindex-url = {right}\n")
    (empty := home.folder / "empty").mkdir()
    monkeypatch.setenv("UV_INDEX", empty.as_uri())
    settings("uv/uv.toml", 'index-url = "{wrong}"')
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    assert home.harness.plugins.install("p").version == "1"


def test_a_path_in_a_file_of_uvs_counts_from_that_file(home, settings, index):
    settings("uv/uv.toml", 'no-index = true\nfind-links = ["../our wheels, new"]')
    (folder := home.folder / "config/our wheels, new").mkdir()
    index.plugin("p", "3", "").move_into(folder)
    assert home.harness.plugins.install("p").version == "3"


def test_an_address_that_is_not_valid_is_not_quoted_with_its_password(home, settings):
    url = settings("uv/uv.toml", "")["right"].replace("50%25", "sec/ret")
    settings("uv/uv.toml", f'index-url = "{url}"')
    with pytest.raises(PluginError, match="not a valid URL") as caught:
        home.harness.plugins.install("p")
    assert "sec/ret" not in str(caught.value)
