"""The proxy, and the supervisor that leads to it. Every server here is the test's own, on this machine."""

import os
import socket
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness_core import network
from harness_core.sandbox.proxy import Proxy
from harness_core.worker.confine import listeners
from support import eventually

PYTHON = f"{sys.executable} -I -S"


class Echo(BaseHTTPRequestHandler):
    """Answers with what it was asked. As a company's proxy, it answers a tunnel's first line too."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.requestline, dict(self.headers)))
        body = f"{self.command} {self.path} ".encode() + self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.requestline, dict(self.headers)))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as made:
        made.seen, made.port = [], made.server_address[1]
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """`*.test` is this machine, and no other name is looked up."""

    def resolve(host, port):
        if host.endswith(".invalid"):
            raise socket.gaierror("no such name")
        return ["127.0.0.1" if host.endswith(".test") or host == "localhost" else host]

    monkeypatch.setattr(network, "resolve", resolve)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def raw(host, port):
    """A program that knows nothing of proxies."""
    talk = f"s = socket.create_connection(('{host}', {port})); s.sendall(b'GET /raw HTTP/1.0\\r\\n\\r\\n')"
    return f'{PYTHON} -c "import socket; {talk}; print(s.makefile().readlines()[-1])"'


def test_a_host_is_asked_about_with_its_command_and_refused_unless_allowed(box, server):
    for host in ("a.test", "127.0.0.1"):
        address = f"{host}:{server.port}"
        for text in (f"curl -fsS http://{address}/x", f"curl -fsSp http://{address}/x", raw(host, server.port)):
            box.asked.clear()
            assert box(text).endswith("]") and not server.seen
            assert box.asked == [(address, host == "127.0.0.1", text)]
            assert ("network", address) in box.shell.refusals(box.access, "")
            box.allowed.add(address)
            assert box(text).startswith("GET /")
            box.allowed.clear()
            server.seen.clear()


def test_the_connection_waits_for_the_answer_while_other_work_goes_on(box, server, monkeypatch):
    asked, answered = threading.Event(), threading.Event()
    monkeypatch.setattr(box.shell, "_decide", lambda *_: asked.set() or (None if answered.wait(60) else "Late."))
    waiting = box.start(raw("127.0.0.1", server.port))
    assert asked.wait(60)
    assert box("mkdir meanwhile") == "" and waiting.wait(0) is None
    answered.set()
    assert (waiting.wait(60), waiting.read()) == (0, "GET /raw \n")


def test_a_server_inside_is_reached_by_later_commands_and_from_outside_without_a_question(box, port):
    (box.work / "page").write_text("served")
    fetch = f"curl -fs http://localhost:{port}/page"
    start = f"{PYTHON} -m http.server -b 127.0.0.1 {port} >/dev/null 2>&1 & echo $! > pid"
    assert box(f"{start}; until {fetch}; do sleep .05; done") == "served"
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/page").read() == b"served"
    assert box(fetch) == box(fetch, read=(str(box.outside),)) == "served"
    box("kill $(cat pid)")
    eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) != 0)
    assert box.asked == []


@pytest.mark.parametrize("box", ["bubblewrap", "Landlock"], indirect=True)
def test_without_tcp_diag_a_server_inside_is_reached_or_asked_about(box, port, monkeypatch, patch_sandbox):
    patch_sandbox("from harness_core.worker.confine import listeners; listeners._dump = lambda *_: ()")
    monkeypatch.setattr(listeners, "_dump", lambda *_: ())
    (box.work / "page").write_text("served")
    box.allowed.add(f"127.0.0.1:{port}")
    box(f"{PYTHON} -u -m http.server -b 127.0.0.1 {port} >log 2>&1 & until grep -q Serving log; do sleep .05; done")
    assert box(f"curl -fs http://127.0.0.1:{port}/page") == "served"
    assert bool(box.asked) == (box.back_end == "Landlock")


def test_no_datagram_and_no_connection_gets_round_the_proxy(box, server):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        for code in (
            f"socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            f"socket().sendto(b'GET / HTTP/1.0\\r\\n\\r\\n', MSG_FASTOPEN, ('127.0.0.1', {server.port}))",
            f"socket(proto=262).connect(('127.0.0.1', {server.port}))",
            f"socket(AF_INET6).connect(('::ffff:127.0.0.1', {server.port}))",
            f"socket().connect(('0.0.0.0', {server.port}))",
        ):
            output = box(f'{PYTHON} -c "from socket import *; {code}"')
            assert output.endswith("]") or "DGRAM" in code, code
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    assert not server.seen


@pytest.fixture
def proxy():
    asked = []
    made = Proxy(lambda destination: asked.append(destination) or ("No." if "refused" in destination.host else None))
    made.asked = asked
    yield made
    made.close()


def talk(proxy, request, token=None):
    credentials = urllib.request.base64.b64encode(f"7:{token or proxy.token}".encode()).decode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(request.replace("\r\n", f"\r\nProxy-Authorization: Basic {credentials}\r\n", 1).encode())
        return client.makefile().read()


def test_the_proxy_serves_only_those_with_its_token(proxy, server):
    assert " 407 " in talk(proxy, f"GET http://a.test:{server.port}/ HTTP/1.1\r\n\r\n", token="wrong")
    assert not proxy.asked


def test_a_companys_proxy_that_is_no_url_is_named_without_its_password(proxy, server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:hush#@127.0.0.1:{server.port}")
    answer = talk(proxy, f"GET http://a.test:{server.port}/ HTTP/1.1\r\n\r\n")
    assert "http_proxy of this machine is no URL" in answer and "hush" not in answer


def test_a_name_that_leads_to_a_private_address_is_decided_again_as_private(proxy, server):
    assert talk(proxy, f"GET http://A.Test.:{server.port}/ HTTP/1.1\r\n\r\n").endswith("GET / ")
    assert proxy.asked == [("a.test", server.port, False, "7"), ("a.test", server.port, True, "7")]


@pytest.mark.parametrize("spelling", ["0x7f.1", "2130706433", "[::ffff:127.0.0.1]", "127.1"])
def test_every_spelling_of_an_address_meets_the_same_rule(proxy, server, spelling):
    talk(proxy, f"GET http://{spelling}:{server.port}/ HTTP/1.1\r\n\r\n")
    assert proxy.asked == [("127.0.0.1", server.port, True, "7")]


@pytest.mark.parametrize(
    "framing", ["Content-Length: 4\r\n\r\nbody", "Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n"]
)
def test_one_request_is_forwarded_and_a_second_behind_it_is_not(proxy, server, monkeypatch, framing):
    monkeypatch.setenv("http_proxy", f"http://me:pass%40word@127.0.0.1:{server.port}")
    second = "GET http://refused.invalid/ HTTP/1.1\r\n\r\n"
    answer = talk(proxy, f"POST http://a.invalid/x HTTP/1.1\r\nHost: refused.invalid\r\n{framing}{second}")
    assert answer.endswith("POST http://a.invalid/x body") and "Connection: close" in answer
    [(_, headers)] = server.seen
    assert (headers["Host"], headers["Proxy-Authorization"]) == ("a.invalid", "Basic bWU6cGFzc0B3b3Jk")


def test_a_tunnel_goes_through_the_companys_proxy_unless_no_proxy_names_the_host(proxy, server, monkeypatch):
    monkeypatch.setenv("https_proxy", f"127.0.0.1:{server.port}")
    monkeypatch.setenv("no_proxy", "direct.invalid")
    inner = "GET /inside HTTP/1.0\r\n\r\n"
    assert talk(proxy, f"CONNECT a.invalid:443 HTTP/1.1\r\n\r\n{inner}").endswith("GET /inside ")
    assert " 502 " in talk(proxy, "CONNECT direct.invalid:443 HTTP/1.1\r\n\r\n")
    assert " 403 " in talk(proxy, "CONNECT refused.invalid:443 HTTP/1.1\r\n\r\n")
    assert [line for line, _ in server.seen] == ["CONNECT a.invalid:443 HTTP/1.1", "GET /inside HTTP/1.0"]


@pytest.mark.parametrize(
    "line",
    ["GET / HTTP/1.1", "GET ftp://a.test/ HTTP/1.1", "CONNECT a.test:0 HTTP/1.1", "GET http://u@a.test/ HTTP/1.1", "x"],
)
def test_a_malformed_request_is_answered_and_goes_nowhere(proxy, line):
    assert " 400 " in talk(proxy, f"{line}\r\n\r\n") and not proxy.asked


def test_a_decision_that_fails_refuses(server):
    proxy = Proxy(lambda _: 1 / 0)
    try:
        assert " 403 " in talk(proxy, f"GET http://a.test:{server.port}/ HTTP/1.1\r\n\r\n") and not server.seen
    finally:
        proxy.close()
