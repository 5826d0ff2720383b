"""Every connection here is to a loopback server of the test's own, and names are looked up in a dictionary."""

import gzip
import json
import ssl
import subprocess
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from harness_core import network
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from plugins_builtin.web import pages
from support import eventually


class Handler(QuietHandler):
    def do_GET(self):
        self.server.seen.append(self)
        status, headers, body = self.server.pages.get(urlsplit(self.path).path, (404, {}, b""))
        if callable(body):
            return body(self.wfile)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(body)


@pytest.fixture
def site(monkeypatch):
    with LoopbackServer(Handler) as server:
        server.pages, server.seen = {}, []
        server.url = f"http://site.test:{server.server_port}"
        server.names = {"site.test": ["127.0.0.1"], "inner.test": ["127.0.0.2"]}
        monkeypatch.setattr(network, "resolve", lambda name, port: server.names[name])
        monkeypatch.delenv("BRAVE_API_KEY", raising=False)
        monkeypatch.setenv("BRAVE_BASE_URL", server.url)
        yield server


@pytest.fixture
def fetch(home, site, monkeypatch):
    """Fetch from the site, whose one address passes for public."""
    monkeypatch.setattr(network, "is_public", lambda address: str(network.ip_address(address)) == "127.0.0.1")
    return lambda path, **args: home.result_of(call("web_fetch", url=site.url + path, **args), allow=["web_fetch"])


def page(body, kind="text/html", **headers):
    return 200, {"Content-Type": kind, **headers}, body


def test_a_packed_page_with_no_length_is_refused_unless_it_is_whole(site, fetch):
    packed = gzip.compress(b"one two")
    bodies = {packed[:-9]: "broke off", packed[:-1]: "broke off", packed[:-8] + bytes(8): "CRC"}
    bodies |= {packed * 2: "one twoone two", packed + b"<!-- cached -->": "one two"}
    for number, (body, told) in enumerate(bodies.items()):
        site.pages[f"/{number}"] = page(body, "text/plain", **{"Content-Encoding": "gzip"})
        assert told in fetch(f"/{number}")


def test_addresses_are_told_apart_without_any_connection():
    inner = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.7.7 100.64.0.1 192.0.0.77 224.0.0.1 240.0.0.1"
    inner += " ::1 :: fe80::1%lo fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1"
    assert [address for address in inner.split() if network.is_public(address)] == []
    assert all(map(network.is_public, ["11.22.33.44", "2a00::1", "::ffff:11.22.33.44", "64:ff9b::b16:212c"]))


def test_a_name_that_leads_to_this_machine_is_refused_before_connecting(home, site):
    site.pages["/"] = page(b"private")
    assert "--allow 'network(" in home.result_of(call("web_fetch", url=site.url), allow=["web_fetch"])
    assert site.seen == []


def test_fetching_asks_first(home, site):
    assert "--allow" in home.result_of(call("web_fetch", url=site.url))


def test_a_page_becomes_markdown_with_whole_links(site, fetch):
    body = '<meta charset="latin-1"><script>x()</script><h1>Café €</h1><a href="b">B</a><img src="data:image/png,A">'
    site.pages["/docs/a"] = page(gzip.compress(body.encode("cp1252")), **{"Content-Encoding": "gzip"})
    site.pages["/old"] = 301, {"Location": "/docs/a"}, b""
    assert fetch("/old") == f"[Redirected to {site.url}/docs/a]\n# Café €\n\n[B]({site.url}/docs/b)"


def test_a_page_loses_its_invisible_characters_however_they_are_written(site, fetch):
    site.pages["/"] = page("<meta charset=utf-8><p>Hel\U000e0041&#xE0042;&shy;lo 👩\u200d💻".encode())
    assert fetch("/") == "Hello 👩\u200d💻"


def test_a_redirect_may_be_in_raw_utf_8_and_a_feed_names_its_own_encoding(site, fetch):
    site.pages["/old"] = 301, {"Location": "/café x".encode().decode("latin-1")}, b""
    feed = "<?xml version='1.0' encoding='ISO-8859-1'?><a>é</a>"
    site.pages["/caf%C3%A9%20x"] = 200, {"Content-Type": "application/rss+xml"}, feed.encode("latin-1")
    assert fetch("/old").endswith(feed)


@pytest.mark.parametrize(
    ("location", "refusal"),
    [
        ("http://inner.test:{port}/", "--allow 'network("),
        ("file:///no/such/file", "not a web address"),
        ("http://me:pw@site.test:{port}/", "user name"),
        ("/", "more than 10 times"),
    ],
)
def test_a_redirect_is_checked_like_the_first_address(site, fetch, location, refusal):
    site.pages["/"] = 302, {"Location": location.format(port=site.server_port)}, b""
    assert refusal in fetch("/")


def test_one_inner_address_among_public_ones_refuses_the_name(site, fetch):
    site.names["site.test"].append("127.0.0.2")
    assert "--allow 'network(" in fetch("/")
    assert site.seen == []


def test_a_name_that_changes_its_answer_is_checked_at_each_connection(site, fetch, monkeypatch):
    answers = iter([["127.0.0.1"], ["127.0.0.2"]])
    monkeypatch.setattr(network, "resolve", lambda name, port: next(answers))
    site.pages["/"] = 302, {"Location": "/next"}, b""
    assert "--allow 'network(" in fetch("/")
    assert [request.path for request in site.seen] == ["/"]


def test_a_certificate_is_checked_against_the_name(site, fetch, tmp_path, monkeypatch):
    pem = tmp_path / "site.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=site.test -addext"
    made = subprocess.run(
        [*words.split(), "subjectAltName=DNS:site.test", "-keyout", "/dev/stdout"], capture_output=True, check=True
    )
    pem.write_bytes(made.stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    accept = site.get_request
    site.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    site.url, site.pages["/"] = site.url.replace("http:", "https:"), page(b"safe", "text/plain")
    assert "CERTIFICATE_VERIFY_FAILED" in fetch("/")
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert fetch("/") == "safe"
    site.url, site.names["other.test"] = site.url.replace("site.", "other."), ["127.0.0.1"]
    assert "mismatch" in fetch("/")


def test_size_is_bounded_after_decompression_and_a_long_page_comes_in_pieces(home, site, fetch):
    site.pages["/"] = page(gzip.compress(b"x" * (30 << 20), 1), "text/plain", **{"Content-Encoding": "gzip"})
    assert fetch("/").endswith(f"Go on with offset={pages.MAX_PIECE}]")
    assert fetch("/", offset=pages.MAX_BYTES - 1) == "x\n[Only the first 5 MiB were fetched]"


def test_what_is_not_a_page_says_so(site, fetch):
    site.pages["/a.zip"] = page(b"PK\0", "application/zip")
    assert "only text" in fetch("/a.zip")
    assert "answered 404" in fetch("/missing")


def drip(hung_up):
    def write(stream):
        try:
            stream.write(b"HTTP/1.1 200 OK\r\nX: ")
            while not hung_up.wait(0.02):
                stream.write(b"x")
        finally:
            hung_up.set()

    return 200, {}, write


def test_a_server_that_drips_is_cut_off(site, fetch, monkeypatch):
    monkeypatch.setattr(pages, "SECONDS", 1)
    site.pages["/"] = drip(hung_up := threading.Event())
    assert "took more than 1 s" in fetch("/")
    assert not site.seen or hung_up.wait(20)


def test_an_interrupt_ends_a_fetch(home, site, fetch):
    site.pages["/"] = drip(hung_up := threading.Event())
    threading.Thread(target=lambda: eventually(lambda: site.seen) and home.harness.sessions.interrupt("s")).start()
    run = home.run(call("web_fetch", url=site.url), allow=["web_fetch"], session_id="s")
    assert run.status == "interrupted"
    assert hung_up.wait(20)


def test_a_page_that_keeps_the_converter_busy_is_given_up(site, fetch, monkeypatch):
    monkeypatch.setattr(pages, "_SECONDS_TO_CONVERT", 0.01)
    site.pages["/"] = page(b"<blockquote>a" * 50_000)
    assert "too tangled" in fetch("/")


def search(home, **args):
    return home.result_of(call("web_search", **{"query": "a&b", **args}), allow=["web_search"])


def test_search_sends_the_stored_key_and_lists_the_results(home, site):
    assert "plugins configure web api_key" in search(home)
    assert site.seen == []
    home.harness.plugins.configure("web", {"api_key": "brave-key-123"})
    hit = {
        "title": "A &amp; B",
        "url": "https://a.test/",
        "description": "On <strong>A</strong>\nand B",
        "age": "today",
    }
    site.pages["/res/v1/web/search"] = page(json.dumps({"web": {"results": [hit]}}).encode(), "application/json")
    assert search(home, within="week") == "A & B (today)\nhttps://a.test/\nOn A and B"
    query = parse_qs(urlsplit(site.seen[0].path).query)
    assert (query["q"], query["freshness"]) == (["a&b"], ["pw"])
    assert site.seen[0].headers["X-Subscription-Token"] == "brave-key-123"
    assert "brave-key-123" not in home.stored_text()


@pytest.mark.parametrize(
    ("status", "body", "told"),
    [
        (200, b"{}", "No results."),
        (200, b"<html>", "cannot be read"),
        (401, b"", "refused the key"),
        (429, b"", "limit"),
        (302, b"see brave-key-123", "answered 302: see [redacted BRAVE_API_KEY]"),
    ],
)
def test_search_explains_a_failure_and_follows_no_redirect(home, site, monkeypatch, status, body, told):
    monkeypatch.setenv("BRAVE_API_KEY", "brave-key-123")
    site.pages["/res/v1/web/search"] = status, {"Location": "/elsewhere"}, body
    assert told in search(home)
    assert len(site.seen) == 1
