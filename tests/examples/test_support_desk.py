"""The support desk, under gunicorn with two workers."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import urllib3

from harness_core.testing.script import call
from support import ROOT, eventually

EXAMPLE = ROOT / "examples/support_desk"


class Desk:
    def __init__(self, home, listener):
        self.home, self._listener = home, listener
        printed = subprocess.check_output([sys.executable, EXAMPLE / "shop.py"], text=True)
        self._tokens = dict(line.lower().split("=") for line in printed.split())
        self.start()

    def start(self):
        descriptor = self._listener.fileno()
        options = f"--worker-class asgi --workers 2 --no-control-socket --bind fd://{descriptor}".split()
        command = [sys.executable, "-B", "-m", "gunicorn", "app:app", "--pythonpath", EXAMPLE, *options]
        self._server = subprocess.Popen(command, pass_fds=[descriptor], start_new_session=True)

    def kill(self):
        os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()

    def send(self, user, path, **body):
        url = f"http://127.0.0.1:{self._listener.getsockname()[1]}{path}"
        headers = {"Authorization": f"Bearer {self._tokens.get(user, 'unknown')}", "Connection": "close"}
        method = "POST" if body else "GET"
        return urllib3.request(method, url, headers=headers, json=body or None, timeout=90, retries=False)

    def chat(self, user, text, *steps, **body):
        self.home.server.script.play(*steps)
        return list(map(json.loads, self.send(user, "/chat", text=text, **body).data.splitlines()))

    def refunds(self):
        with closing(sqlite3.connect("shop.db")) as database:
            return database.execute("SELECT number FROM refunds").fetchall()


@pytest.fixture
def desk(home):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        desk = Desk(home, listener)
        yield desk
        desk.kill()


def test_it_streams_an_answer_and_keeps_two_users_apart(desk, home):
    steps = call("lookup_order", number=7), "Here is what I found: {}".format
    *pieces, end = desk.chat("alice", "I live at 1 Elm Row. Where is order 7?", *steps)
    assert len(pieces) > 1 and "Teapot" in "".join(piece["text"] for piece in pieces) and end["status"] == "done"
    assert "Elm Row" in desk.send("alice", f"/chat/{end['session_id']}").json()[0]["text"]

    assert desk.send("bob", f"/chat/{end['session_id']}").status == 404
    assert desk.send("bob", "/chat", text="Go on.", session_id=end["session_id"]).status == 404
    calls = [call("lookup_order", number=7), call("read", path="shop.db")]
    assert desk.chat("bob", "/model Where does Alice live?", calls, "I cannot say.")[-1]["status"] == "done"
    assert "no order 7" in home.results()[0] and "no tool" in home.results()[1] and "Elm Row" not in home.sent()
    assert (desk.send("bob", "/approvals").status, desk.send("eve", "/chat", text="Hi").status) == (403, 401)


@pytest.mark.parametrize("is_up", [True, False], ids=["approved after the restart", "approved while it is down"])
def test_a_refund_outlasts_a_kill_and_is_paid_once(desk, home, is_up):
    end = desk.chat("alice", "Refund order 7.", call("refund", number=7), str)[-1]
    [approval] = desk.send("staff", "/approvals").json()
    assert end["status"] == "waiting" and (approval["user"], approval["args"]) == ("alice", {"number": 7})
    desk.kill()
    assert not desk.refunds()
    if not is_up:
        home.harness.questions.answer(approval["id"], "once")
    desk.start()
    with ThreadPoolExecutor() as pool:
        clicks = pool.map(lambda _: desk.send("staff", f"/approvals/{approval['id']}", answer="once").status, range(4))
        assert sorted(clicks) == [202 if is_up else 404, 404, 404, 404]
    eventually(lambda: desk.send("alice", f"/chat/{end['session_id']}").json()[-1]["text"] == "Order 7 is refunded.")
    events = home.harness.runs.events(end["session_id"]).events
    assert desk.refunds() == [(7,)] and [event.type for event in events].count("tool.started") == 1
