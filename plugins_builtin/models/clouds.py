"""Azure, Bedrock and Vertex. An account without a key gets its credentials from the cloud's own library."""

import os
import re
import struct
import zlib
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from hookspecs import Account, Host, ModelError
from plugins_builtin.models import failures
from plugins_builtin.models.endpoint import ANTHROPIC_VERSION, Endpoint
from plugins_builtin.models.events import MAX_EVENT
from plugins_builtin.models.transport import Body

_AWS_STATUS = {"throttlingException": 429, "validationException": 400, "accessDeniedException": 403}


class _Cloud(Endpoint, ABC):
    extra: str
    """The extra that holds the cloud's library."""
    advice: str
    """How a person signs in to the cloud."""

    @abstractmethod
    def sign(self, url: str, body: Body) -> dict[str, str]:
        """The headers that the cloud's library gives a request."""

    def credentials(self, url: str, body: Body) -> dict[str, str]:
        if self.account.key or "authorization" in map(str.lower, self.account.headers):
            return super().credentials(url, body)
        with self.library():
            return self.sign(url, body)

    def redact(self, complaint: bytes, credentials: dict[str, str]) -> bytes:
        for name in ("Authorization", "X-Amz-Security-Token"):
            if secret := credentials.get(name, "").removeprefix("Bearer "):
                complaint = complaint.replace(secret.encode(), b"[key]")
        return complaint

    def kept(self, make: Any) -> Any:
        """The library's object for this account, which holds its tokens until they run out."""
        key = f"cloud {os.getpid()} {self.account.id}"
        return self.host.memo.get(key) or self.host.memo.setdefault(key, make())

    @contextmanager
    def library(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            fix = f"In the harness's folder, run: pip install '.[{self.extra}]'"
            raise ModelError(f"Without a key, {self.account.provider} needs the {self.extra} extra. {fix}") from error
        except ModelError:
            raise
        except Exception as error:  # each way of finding credentials has errors of its own
            raise ModelError(f"{self.account.provider} has no credentials: {error}\n{self.advice}") from error


class Azure(_Cloud):
    """Azure OpenAI, where a model's name is that of its deployment. A dated `api-version` selects the older paths."""

    extra = "azure"
    advice = "Set AZURE_OPENAI_API_KEY, or run: az login"

    def __init__(self, account: Account, host: Host) -> None:
        super().__init__(account, host)
        if not self.base:
            raise ModelError("Set AZURE_OPENAI_ENDPOINT to the resource's address, as https://NAME.openai.azure.com")
        if "/openai" not in urlsplit(self.base).path:
            self.base += "/openai"
        if self.base.endswith("/openai") and not account.query.get("api-version", "")[:1].isdigit():
            self.base += "/v1"

    def route(self, path: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if self.base.endswith("/openai") and path == "/chat/completions":
            path = f"/deployments/{quote(body['model'], safe='')}{path}"
        return super().route(path, body)

    def sign(self, url: str, body: Body) -> dict[str, str]:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        scope = "https://cognitiveservices.azure.com/.default"
        token = self.kept(lambda: get_bearer_token_provider(DefaultAzureCredential(), scope))
        return {"Authorization": f"Bearer {token()}"}


class _Unlisted(_Cloud):
    def models(self) -> list[dict[str, Any]]:
        """The cloud lists none at this address, so this only shows that there are credentials."""
        self.credentials(self.route("", {"model": ""})[0], ())
        return []


class _Aws(_Unlisted):
    extra = "bedrock"
    advice = "Set AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE, or run: aws sso login"
    service: str
    """The name that a request is signed for."""

    def sign(self, url: str, body: Body) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        if (credentials := self._session().get_credentials()) is None:
            raise LookupError("AWS's library found none.")
        request = AWSRequest("POST", url, data=b"".join(body))
        SigV4Auth(credentials.get_frozen_credentials(), self.service, self._region()).add_auth(request)
        return dict(request.headers)

    def _session(self) -> Any:
        from botocore.session import Session

        return self.kept(Session)

    def _region(self) -> str:
        in_address = re.search(r"bedrock-(?:runtime|mantle)(?:-fips)?\.([a-z0-9-]+)\.", self.base)
        region = in_address[1] if in_address else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not region:
            with self.library():
                region = self._session().get_config_variable("region")
        return _plain(region, "Set AWS_REGION to a region such as us-east-1.")


class BedrockMantle(_Aws):
    """Claude on Amazon Bedrock, through its Messages API."""

    service = "bedrock-mantle"

    def route(self, path: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        base = self.base.removesuffix("/v1") or f"https://bedrock-mantle.{self._region()}.api.aws/anthropic"
        return f"{base}/v1{path}", body

    def credentials(self, url: str, body: Body) -> dict[str, str]:
        return ANTHROPIC_VERSION | super().credentials(url, body)


class Bedrock(_Aws):
    """Claude on Amazon Bedrock, through `InvokeModelWithResponseStream`."""

    service = "bedrock"

    def route(self, path: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        base = self.base or f"https://bedrock-runtime.{self._region()}.amazonaws.com"
        rest = {name: value for name, value in body.items() if name not in ("model", "stream")}
        url = f"{base}/model/{quote(body['model'], safe=':')}/invoke-with-response-stream"
        return url, {"anthropic_version": "bedrock-2023-05-31"} | rest

    def events(self, blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
        """AWS's event stream. A frame is two lengths and their checksum, headers, a payload, and a checksum of all."""
        pending = bytearray()
        for block in blocks:
            pending += block
            batch = []
            while len(pending) >= 12:
                size, headers, checksum = struct.unpack_from(">III", pending)
                if checksum != zlib.crc32(pending[:8]) or not headers + 16 <= size <= MAX_EVENT:
                    raise failures.broken("The reply is not an AWS event stream.")
                if len(pending) < size:
                    break
                batch.append(_unwrapped(bytes(pending[:size]), 12 + headers))
                del pending[:size]
            yield batch


def _unwrapped(frame: bytes, payload_at: int) -> bytes:
    """The event of the Messages API that a frame holds."""
    if frame[-4:] != zlib.crc32(frame[:-4]).to_bytes(4):
        raise failures.broken("The reply was damaged on its way.")
    payload = frame[payload_at:-4]
    if failure := re.search(rb"(?s):(?:exception-type|error-code)\x07..([A-Za-z]+)", frame[12:payload_at]):
        raise failures.refusal(_AWS_STATUS.get(failure[1].decode(), 503), {}, payload or failure[1])
    try:
        return b64decode(msgspec.json.decode(payload, type=dict[str, Any]).get("bytes", ""))
    except (ValueError, TypeError) as error:
        raise failures.broken(f"The reply is malformed: {error}") from error


class Vertex(_Unlisted):
    """Claude on Google's Vertex AI. An address may go as far as `/projects/PROJECT/locations/REGION`."""

    extra = "vertex"
    advice = "Run: gcloud auth application-default login"

    def route(self, path: str, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        rest = {name: value for name, value in body.items() if name != "model"}
        url = f"{self._location()}/publishers/anthropic/models/{quote(body['model'], safe='@')}:streamRawPredict"
        return url, {"anthropic_version": "vertex-2023-10-16"} | rest

    def sign(self, url: str, body: Body) -> dict[str, str]:
        from google.auth.transport.requests import Request

        credentials, _ = self._found()
        headers: dict[str, str] = {}
        credentials.before_request(Request(), "POST", url, headers)
        return {name.title(): value for name, value in headers.items()}

    def _found(self) -> Any:
        """The credentials, and the project that they name."""
        import google.auth

        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        return self.kept(lambda: google.auth.default(scopes))

    def _location(self) -> str:
        if "/projects/" in self.base:
            return self.base
        region = _plain(os.environ.get("CLOUD_ML_REGION") or "global", "Set CLOUD_ML_REGION to a region or global.")
        project = os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID") or os.environ.get("GOOGLE_CLOUD_PROJECT")
        if not project:
            with self.library():
                project = self._found()[1]
        project = _plain(project, "Set ANTHROPIC_VERTEX_PROJECT_ID to the id of a Google Cloud project.")
        hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        base = self.base or f"https://{hosts.get(region, f'{region}-aiplatform')}.googleapis.com/v1"
        return f"{base}/projects/{project}/locations/{region}"


def _plain(name: str | None, fix: str) -> str:
    """A name that is safe to write into an address."""
    name = (name or "").strip()
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", name):
        raise ModelError(fix)
    return name
