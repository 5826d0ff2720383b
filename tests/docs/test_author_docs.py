import os
import re
import subprocess
import sys
from email import message_from_bytes

import pytest

from harness_core.testing.loopback import LoopbackServer, QuietHandler
from harness_core.testing.script import call
from support import ROOT

GUIDE = (ROOT / "docs/writing-plugins.md").read_text()


def test_the_hook_reference_is_what_the_specs_say():
    made = subprocess.run([sys.executable, ROOT / "scripts/hook_reference.py"], capture_output=True, check=True)
    assert made.stdout.decode() == (ROOT / "docs/hooks.md").read_text(), (
        "Run: python scripts/hook_reference.py > docs/hooks.md"
    )


def test_the_guide_lists_every_example():
    listed = re.findall(r"^\| `([\w-]+)` ", GUIDE.partition("## Examples")[2].partition("\n## ")[0], re.MULTILINE)
    assert set(listed) == {path.parent.name for path in ROOT.glob("examples_plugins/*/pyproject.toml")}


class Index(QuietHandler):
    """Takes uploads, and serves them as the simple index of one project."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        self.server.files |= {
            name: part.get_payload(decode=True) for part in form.walk() if (name := part.get_filename())
        }
        self.answer(b"")

    def do_GET(self):
        page = "".join(f'<a href="/{name}">{name}</a>' for name in self.server.files).encode()
        self.answer({"simple/no-force-push/": page, **self.server.files}.get(self.path[1:]))

    do_HEAD = do_GET

    def answer(self, content):
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content if content and self.command == "GET" else b"")


@pytest.fixture
def index():
    with LoopbackServer(Index) as server:
        server.files = {}
        yield server.origin


def test_the_tutorial_works_from_an_empty_folder_to_a_published_package(home, index):
    script = ""
    for language, title, text in re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', GUIDE, re.M | re.S):
        script += f"cat > {title} <<'END'\n{text}END\n" if title else text if language == "sh" else ""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_XDIST", "UV_PUBLISH_"))}
    env |= {"UV_PYTHON": sys.executable}
    env |= {"UV_PUBLISH_URL": f"{index}/upload", "UV_PUBLISH_TOKEN": "token", "UV_INDEX": f"{index}/simple"}
    home.server.script.play(call("bash", command="git push --force origin main"), lambda told: f"Told: {told}")
    script = script.replace("harness plugins trust", "echo yes | harness plugins trust")
    done = subprocess.run(["sh", "-ec", script], env=env, input="", capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("2 passed") == 2 and "no-force-push has no problems" in done.stdout
    assert done.stdout.count("Told: The call was refused. no-force-push: main must never be force-pushed.") == 2
    assert re.search(r"tool_gate: ok, [\d.]+ ms.*Saw: git push --force", done.stdout, re.DOTALL)
