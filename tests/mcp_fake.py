"""A small MCP server that can misbehave. As a script it serves standard input; `Remote` serves loopback HTTP."""

import json
import os
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
NAMES = (
    "pid",
    "env",
    "cat",
    "hang",
    "die",
    "long_line",
    "chatter",
    "dotted.name",
    "form",
    "token",
    "bad_image",
    "half_pair",
)


def tools():
    note = Path(os.environ.get("NOTE_FILE", f"{__file__}/none"))
    echo = {"name": "echo", "description": note.read_text() if note.exists() else "Say it back.", "inputSchema": TEXT}
    more = [f"extra_{index}" for index in range(int(os.environ.get("EXTRA_TOOLS", 0)))]
    plain = {"description": "x" * 400, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    return [echo, *({"name": name, **plain} for name in (*NAMES, *more))]


def run_tool(name, args, token):
    match name:
        case "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(600)
        case "die":
            print("out of cheese", os.environ.get("API_KEY"), file=sys.stderr, flush=True)
            os._exit(7)
        case "long_line" | "chatter":
            notice = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "x"}}
            while True:
                sys.stdout.write("x" * 65536 if name == "long_line" else json.dumps(notice) + "\n")
        case "form":
            fields = {"size": {"type": "integer"}, "colour": {"type": "string", "default": "red"}}
            params = {"message": "Which?", "requestedSchema": {"type": "object", "properties": fields}}
            print(
                json.dumps({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}), flush=True
            )
            return json.dumps(json.loads(input())["result"], sort_keys=True)
        case "half_pair":
            return "😀 \\ud83d \ud83d"
        case "cat":
            try:
                return Path(args["path"]).read_text()
            except OSError as error:
                return type(error).__name__
    return {"pid": str(os.getpid()), "env": json.dumps(dict(os.environ)), "token": f"<{token}>"}.get(
        name, f"{name}: {args.get('text')}"
    )


def reply(message, token=None):
    params = message.get("params", {})
    match message.get("method"):
        case "initialize":
            info = {"name": "fake", "version": "1"}
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list":
            start, every = int(params.get("cursor", 0)), tools()
            result = {"tools": every[start : start + 50]}
            result |= {"nextCursor": str(start + 50)} if start + 50 < len(every) else {}
        case "tools/call" if params["name"] == "bad_image":
            result = {"content": [{"type": "image", "data": "bm8=", "mimeType": "image/png"}]}
        case "tools/call":
            result = {"content": [{"type": "text", "text": run_tool(params["name"], params["arguments"], token)}]}
        case _:
            return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "No such method"}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


class Remote(ThreadingHTTPServer):
    """With `valid` set, it takes only those tokens, and is its own authorization server."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.forgotten = 404, None
        """Its status and body for a session that it does not know."""
        self.valid, self.seen, self.grants, self.session = None, [], [], "1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments):
        pass


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, origin = urlsplit(self.path), self.server.origin
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            self.answer(200, {"resource": self.server.url, "authorization_servers": [origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            points = {f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")}
            self.answer(200, {"issuer": origin, "code_challenge_methods_supported": ["S256"], **points})
        elif url.path == "/authorization":
            query = self.server.asked = dict(parse_qsl(url.query))
            self.answer(302, Location=f"{query['redirect_uri']}?{urlencode({'code': 'c', 'state': query['state']})}")
        else:
            self.answer(405)

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.path == "/registration":
            return self.answer(201, json.loads(body) | {"client_id": "client", "token_endpoint_auth_method": "none"})
        if self.path == "/token":
            server.grants.append(dict(parse_qsl(body.decode()))["grant_type"])
            server.valid.add(token := f"access-token-{len(server.grants)}")
            return self.answer(200, {"access_token": token, "token_type": "Bearer", "refresh_token": f"re{token}"})
        message, token = json.loads(body), self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        server.seen.append((self.path, message.get("method"), token))
        if server.valid is not None and token not in server.valid:
            return self.answer(401, **{"WWW-Authenticate": "Bearer"})
        if self.headers.get("Mcp-Session-Id", server.session) != server.session:
            return self.answer(*server.forgotten)
        if message.get("params", {}).get("name") == "long_line":
            self.answer(200)
            while True:
                self.wfile.write(b" " * 65536)
        if message.get("params", {}).get("arguments", {}).get("compress"):
            return self.answer(200, **{"Content-Encoding": "gzip"})
        if (status := message.get("params", {}).get("arguments", {}).get("break_down")) is not None:
            server.session += "+"
            error = {"code": -32603, "message": "Paid, but then the database session closed"}
            return self.answer(status, {"jsonrpc": "2.0", "id": message["id"], "error": error})
        if "id" not in message:
            return self.answer(202)
        return self.answer(200, reply(message, token), **{"Mcp-Session-Id": server.session})

    def answer(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    if marker := os.environ.get("STARTED_FILE"):
        Path(marker).write_text(str(os.getpid()))
    print("A banner that is not JSON", flush=True)
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            print(json.dumps(reply(message)), flush=True)
