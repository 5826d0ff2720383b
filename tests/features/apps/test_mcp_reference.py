"""Against the MCP project's own servers and conformance suite."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from app_calls import ANY, app_call

from harness_core.testing.script import call
from support import eventually

SCENARIOS = """
    auth/scope-step-up auth/client-credentials-jwt elicitation-sep1034-client-defaults
    initialize tools_call sse-retry auth/metadata-default auth/metadata-var1 auth/metadata-var2 auth/metadata-var3
    auth/basic-cimd auth/scope-from-www-authenticate auth/scope-from-scopes-supported auth/scope-omitted-when-undefined
    auth/scope-retry-limit auth/token-endpoint-auth-basic auth/token-endpoint-auth-post auth/token-endpoint-auth-none
    auth/pre-registration auth/2025-03-26-oauth-metadata-backcompat auth/2025-03-26-oauth-endpoint-fallback
    auth/resource-mismatch auth/offline-access-scope auth/offline-access-not-supported auth/client-credentials-basic
""".split()  # noqa: SIM905


def test_the_reference_servers_work_through_a_turn(home, npm_program):
    home.harness.apps.add("everything", command=[npm_program("mcp-server-everything")])
    home.harness.apps.add("files", command=[npm_program("mcp-server-filesystem"), str(home.work)])
    path = str(home.work / "note.txt")
    steps = [
        call("mcp_list_tools", connection="everything"),
        app_call("get-sum", "everything", a=2, b=3),
        app_call("get-sum", "everything", a="2"),
        app_call("write_file", "files", path=path, content="Written."),
        app_call("read_text_file", "files", path=path),
    ]
    assert home.run(steps, "Done.", **ANY).status == "done"
    listing, total, wrong, _, content = home.results()
    assert "get-sum" in listing and "is 5" in total and "do not fit" in wrong
    assert content == Path(path).read_text() == "Written."
    assert home.harness.apps.call("everything", "get-tiny-image").images[0].mime_type == "image/png"


def test_a_plugin_can_bring_a_node_server(home, npm_program):
    program = Path(npm_program("mcp-server-everything"))
    manifest = f"[permissions]\nread = [{json.dumps(str(program.parents[1]))}]"
    home.activate(
        home.project("kit", "", manifest, {"mcp.json": json.dumps({"everything": {"command": str(program)}})})
    )
    assert home.result_of(app_call("echo", "everything", message="hi"), **ANY) == "Echo: hi"


@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
def test_the_reference_server_works_over_http(home, npm_program, port, mode, path):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    program = npm_program("mcp-server-everything")
    with subprocess.Popen([program, mode], env=os.environ | {"PORT": str(port)}) as server:
        try:
            eventually(is_listening)
            home.harness.apps.add("everything", url=f"http://127.0.0.1:{port}/{path}", sse=mode == "sse")
            assert home.result_of(app_call("echo", "everything", message="hi"), **ANY) == "Echo: hi"
        finally:
            server.kill()


@pytest.mark.parametrize("scenario", SCENARIOS if os.environ.get("HARNESS_SOAK") else SCENARIOS[:1])
def test_a_conformance_scenario_passes(npm_program, scenario, tmp_path):
    client = f"{sys.executable} {Path(__file__).with_name('conformance_client.py')}"
    command = [npm_program("conformance"), "client", "--command", client, "--scenario", scenario, "--timeout", "120000"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
