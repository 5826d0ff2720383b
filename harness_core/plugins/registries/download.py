"""Downloading one file."""

import hashlib
import time
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from harness_core.errors import PluginError
from harness_core.plugins.sources.job import Job
from harness_core.sandbox.process import without_credentials
from hookspecs.tls import tls_context

_SILENCE = 60
_PATIENCE = 900


def download(url: str, target: Path, limit: int, job: Job) -> str:
    """Save at most `limit` bytes, and give their SHA-256."""
    shown, digest, deadline = without_credentials(url), hashlib.sha256(), time.monotonic() + _PATIENCE
    if not url.startswith(("https://", "http://")):
        raise PluginError(f"{shown} is not an https or http address.")
    job.progress(f"Downloading {shown}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with urlopen(url, timeout=_SILENCE, context=tls_context()) as response, target.open("wb") as file:
            while piece := response.read1(1 << 18):
                digest.update(piece)
                file.write(piece)
                if file.tell() > limit or time.monotonic() > deadline:
                    raise ValueError(f"it is over {limit >> 20} MiB, or takes over {_PATIENCE // 60} minutes")
    except (OSError, ValueError, HTTPException) as error:
        raise PluginError(f"Cannot download {shown}: {without_credentials(str(error))}.") from error
    return digest.hexdigest()
