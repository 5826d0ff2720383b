"""The client that the MCP conformance suite runs: a real turn, with a person who logs in when told to."""

import json
import os
import sys
import tempfile
from urllib.request import urlopen

from harness_core import Harness
from harness_core.plugins.plugin import OAuth
from harness_core.testing.chat_server import ChatServer
from harness_core.testing.script import Script, call

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
OPTIONS = OAuth(
    client_id=CONTEXT.get("client_id"),
    client_secret=CONTEXT.get("client_secret"),
    private_key=CONTEXT.get("private_key_pem"),
    algorithm=CONTEXT.get("signing_algorithm", "RS256"),
    client_credentials="client-credentials" in SCENARIO,
    skip_issuer_check="metadata-backcompat" in SCENARIO,
    client_metadata_url="https://conformance-test.local/client-metadata.json" if "cimd" in SCENARIO else None,
)


def accept_defaults(event):
    if event.type == "question.asked":
        harness.questions.answer(event.data["id"], "yes" if event.data["kind"] == "confirm" else event.data["default"])


def attempt():
    app = harness.apps.show("it")
    calls = [call("mcp_call_tool", connection="it", tool=tool.name, args={"a": 1, "b": 2}) for tool in app.tools or ()]
    if not calls:
        return app.error or ""
    model.script.play(calls, lambda result: result)
    return harness.sessions.run("go", allow=["mcp__*"], interactive=True, on_event=accept_defaults).answer


with tempfile.TemporaryDirectory() as home, ChatServer(Script()) as model:
    os.environ.update(HARNESS_HOME=home, HARNESS_MODEL="openai-chat:x", OPENAI_BASE_URL=model.url, OPENAI_API_KEY="x")
    with Harness() as harness:
        harness.apps.add("it", url=sys.argv[-1], oauth=OPTIONS)
        for _ in range(2):
            if "harness apps login" not in (outcome := attempt()):
                break
            harness.apps.login("it", on_url=urlopen)
        else:
            outcome = attempt()
        print(outcome)
