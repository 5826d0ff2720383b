"""A loopback server for all three wire formats. Each request takes the next act, and the last one repeats."""

import json
import select
import socket
import threading
from contextlib import suppress
from typing import NamedTuple

from harness_core.testing.loopback import LoopbackServer, QuietHandler
from wire_formats import FORMATS, Said, framed

KEY = "sk-environment-0123456789"


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict
    port: int

    @property
    def key(self):
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


class FaultServer(LoopbackServer):
    def __init__(self, tls=None):
        super().__init__(Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_address[1]}/v1"
        self.listing = status(404)
        self.silent, self.hung_up = threading.Event(), threading.Event()
        self.play(Said("Done."))

    def play(self, *acts):
        self.acts, self.seen = list(acts), []


class Handler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.listing(self)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.path, headers, body, self.client_address[1]))
        self.format = FORMATS[self.path.partition("/v1/")[2].partition("?")[0]]
        acts = self.server.acts
        act = acts.pop(0) if len(acts) > 1 else acts[0]
        (stream(act) if isinstance(act, Said) else act)(self)

    def do_CONNECT(self):
        """As a proxy, it joins every tunnel to `tunnel_to`."""
        with socket.create_connection(self.server.tunnel_to) as far:
            self.begin(200, {})
            other = {self.connection: far, far: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        self.close_connection = True

    def begin(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def fall_silent(self):
        self.server.silent.set()
        with suppress(OSError):
            self.rfile.read(1)
        self.server.hung_up.set()
        self.close_connection = True


def status(code, body="Trouble.", **headers):
    """`body` may be a function of the handler."""

    def act(handler):
        content = body(handler) if callable(body) else body
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
        handler.begin(code, headers | {"Content-Length": len(content)})
        handler.wfile.write(content)

    return act


def stream(said, *, up_to=None, then="end", cut=lambda frames: frames, **headers):
    """`said` may be a list of events. `up_to` keeps them as far as the first that holds that text."""

    def act(handler):
        frames = [framed(event) for event in (said if isinstance(said, list) else handler.format.events(said))]
        if up_to:
            frames = frames[: next(n for n, frame in enumerate(frames, 1) if up_to.encode() in frame)]
        frames += [framed(handler.format.overloaded)] * (then == "error")
        handler.begin(200, headers | {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for piece in cut(frames):
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if then == "stall":
            handler.fall_silent()
        elif then == "drop":
            handler.close_connection = True
        else:
            handler.wfile.write(b"0\r\n\r\n")

    return act


def silence(handler):
    handler.fall_silent()
