"""An MCP server whose answers are given to it. A call's `raw` argument is its answer, with ID for the request's id."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

TOOLS = [{"name": "say", "inputSchema": {"type": "object"}}]


def answer(message, given):
    """`given` has results by method, or "silence" or "death"."""
    method, params = message["method"], message.get("params", {})
    if "raw" in params.get("arguments", {}):
        return params["arguments"]["raw"].replace("ID", str(message["id"]))
    usual = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "odd"}},
        "tools/list": {"tools": TOOLS},
        "tools/call": {"content": [{"type": "text", "text": f"called {params.get('name')}"}]},
    }
    result = (usual | given).get(method)
    if result == "death":
        os._exit(1)
    if result == "silence":
        return ""
    outcome = {"error": {"code": -32601, "message": "No such method"}} if result is None else {"result": result}
    return json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **outcome}) + "\n"


@contextmanager
def at_url(given, kind):
    import threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not (text := answer(message, given)):
                return done.wait()
            self.send_response(200 if "id" in message else 202)
            self.send_header("Content-Type", kind)
            self.end_headers()
            return self.wfile.write((f"data: {text}\n" if kind == "text/event-stream" else text).encode())

    done = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            done.set()
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin:
        message = json.loads(line)
        match message.get("params", {}).get("arguments", {}).get("act"):
            case "leave a child":
                subprocess.Popen(["sleep", "60"])
                os._exit(3)
            case "stop reading":
                os.close(0)
                print(answer(message, {}), end="", flush=True)
                time.sleep(60)
        print(answer(message, json.loads(sys.argv[1])), end="", flush=True)
