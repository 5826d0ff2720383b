"""Azure, Bedrock and Vertex, with their real libraries. Each is given credentials that were made here."""

import json
import os
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest
from anthropic import AnthropicBedrock, AnthropicBedrockMantle
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fault_server import status
from harness_core.errors import UsageError
from harness_core.ports.presets import PRESETS
from harness_core.testing.loopback import LoopbackServer, QuietHandler
from strict_services import SERVICES, StrictServer, aws_frame, aws_stream
from wire_formats import Said

DONE = Said("Done.")
LIST = Said(calls=[("c1", "ls", "{}")])


@pytest.fixture
def cloud(home, faults, monkeypatch):
    """Start a cloud's mock, in a home that has no credentials for any."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUD", "AZURE_"))]:
        if name not in ("AWS_EC2_METADATA_DISABLED", "AZURE_TOKEN_CREDENTIALS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home.folder))
    with ExitStack() as servers:

        def start(name, **changes):
            server = servers.enter_context(StrictServer(replace(SERVICES[name], **changes)))
            monkeypatch.setenv("HARNESS_MODEL", f"{name}:{server.service.model}")
            server.play(LIST, DONE)
            return server

        yield start


@pytest.fixture
def bedrock(cloud, monkeypatch):
    server = cloud("bedrock")
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", server.url)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    return server


@pytest.mark.parametrize(
    ("name", "query", "path"),
    [
        ("azure", [], "/openai/v1/responses"),
        ("azure", ["--query", "api-version=2025-04-01-preview"], "/openai/responses"),
        ("azure-chat", [], "/openai/v1/chat/completions"),
        ("azure-chat", ["--query", "api-version=2024-10-21"], "/openai/deployments/o3/chat/completions"),
    ],
)
def test_azure_with_a_key(home, cloud, name, query, path):
    server = cloud(name, path=path)
    home.cli("accounts", "add", name, "--url", server.origin + "/", *query, input="azure-key")
    assert home.run().answer == "Done."
    assert (server.seen[0].path, server.seen[0].headers["api-key"]) == ("?".join([path, *query[1:]]), "azure-key")


def test_azure_needs_an_address(home, cloud):
    with pytest.raises(UsageError, match="--url"):
        home.harness.accounts.add("azure", key="azure-key")
    assert "AZURE_OPENAI_ENDPOINT" in home.run(model="azure:mine").error


def test_azure_without_a_key_asks_its_library(home, cloud, monkeypatch, tmp_path):
    token = json.dumps({"accessToken": "entra-token", "expires_on": 4_000_000_000})
    (az := tmp_path / "az").write_text(f"#!/bin/sh\necho \"$@\" >> {tmp_path}/asked\necho '{token}'\n")
    az.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    server = cloud("azure")
    home.harness.accounts.add("azure", url=server.origin, check=False)
    assert home.run().answer == "Done." and [seen.key for seen in server.seen] == ["entra-token"] * 2
    assert (tmp_path / "asked").read_text().count("https://cognitiveservices.azure.com") == 1
    server.play(status(400, "Bad entra-token"))
    assert "entra-token" not in home.run().error


@pytest.mark.parametrize(("name", "sdk"), [("bedrock", AnthropicBedrock), ("bedrock-mantle", AnthropicBedrockMantle)])
def test_bedrock_is_signed_with_a_profile_and_addressed_as_anthropics_sdk_does(home, cloud, monkeypatch, name, sdk):
    (home.folder / ".aws").mkdir()
    (home.folder / ".aws/credentials").write_text("[default]\naws_access_key_id=AKID\naws_secret_access_key=made-up\n")
    (home.folder / ".aws/config").write_text("[default]\nregion=eu-west-1\n")
    server, bodies = cloud(name), []
    monkeypatch.setenv(PRESETS[name].url_variable, server.url)
    assert home.json("accounts", "add", name, "--no-key")["health"] == "ok"
    server.play(lambda handler: (bodies.append(handler.content), handler._say(DONE)))
    assert home.run().answer == "Done."
    ours = server.seen[0]
    request = AWSRequest("POST", server.origin + ours.path, {"X-Amz-Date": ours.headers["x-amz-date"]}, bodies[0])
    request.context["timestamp"] = ours.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKID", "made-up"), name, "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    assert ours.headers["authorization"].endswith(f"Signature={signature}")

    body = {"max_tokens": 9, "messages": ours.body["messages"], "model": server.service.model, "stream": True}
    version = {"anthropic_version": ours.body["anthropic_version"]} if name == "bedrock" else None
    events = list(sdk(aws_region="eu-west-1", api_key="a-token").messages.create(**body, extra_body=version))
    assert (events[-1].type, server.seen[1].path) == ("message_stop", ours.path)


def test_bedrocks_throttle_in_a_stream_is_retried_and_a_key_needs_no_library(home, bedrock, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    headers = {":exception-type": "throttlingException", ":message-type": "exception"}
    bedrock.play(aws_stream([aws_frame(headers, b'{"message": "Slow down."}')]), DONE)
    assert home.run().answer == "Done." and [seen.key for seen in bedrock.seen] == ["bedrock-key"] * 2


def test_missing_credentials_or_a_missing_extra_say_what_to_do(home, bedrock, monkeypatch):
    assert "aws sso login" in home.run().error
    assert "gcloud auth" in home.run(model="vertex:claude-sonnet-4-6").error
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    assert "pip install '.[bedrock]'" in home.run().error and not bedrock.seen


class Tokens(QuietHandler):
    def do_POST(self):
        self.server.asked += 1
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "google-token", "expires_in": 3600}')


def test_vertex_gets_its_token_and_project_from_a_service_account(home, cloud, monkeypatch):
    server = cloud("vertex")
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with LoopbackServer(Tokens) as tokens:
        tokens.asked = 0
        account = {"type": "service_account", "project_id": "my-project", "client_email": "a@example.invalid"}
        account |= {"private_key": key.decode(), "token_uri": tokens.origin}
        (home.folder / "google.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(home.folder / "google.json"))
        monkeypatch.setenv("CLOUD_ML_REGION", "europe-west1")
        home.harness.accounts.add("vertex", url=server.url, check=False)
        assert (home.run().answer, tokens.asked, server.seen[0].key) == ("Done.", 1, "google-token")
    assert server.seen[0].path.startswith("/v1/projects/my-project/locations/europe-west1/publishers/anthropic/")
