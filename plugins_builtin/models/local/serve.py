"""The server's process. It reads its settings as a line of JSON, reports in lines of JSON, and ends with its input."""

import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from hookspecs import ModelError
from plugins_builtin.models.local import projector_of

_ERRORS_ONLY = 1


def main() -> None:
    config = json.loads(sys.stdin.readline())
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
    channel = os.dup(1)
    os.dup2(2, 1)  # libraries print

    def report(**news: Any) -> None:
        os.write(channel, json.dumps(news).encode() + b"\n")

    try:
        model, projector = _files(config["source"], report)
        report(progress=f"Loading {model.name}")
        server = _serve(model, projector, config["window"], config["key"])
        address = server.listening_address
        report(url=f"{address}/v1", window=_window(address, config["key"]), sees=projector is not None)
        threading.Event().wait()
    except ModelError as error:
        report(error=str(error))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
    os._exit(1)


def _files(source: str, report: Callable[..., None]) -> tuple[Path, Path | None]:
    if not source.startswith("/"):
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from plugins_builtin.models.local.hub import fetch

        return fetch(source, report)
    if not (model := Path(source)).is_file():
        raise ModelError(f"There is no model file {model}.")
    return model, projector if (projector := projector_of(model)).exists() else None


def _serve(model: Path, projector: Path | None, window: int, key: str) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.mmproj.path = str(model), str(projector or "")
    params.hostnames, params.port, params.api_keys, params.ui = ["127.0.0.1"], 0, [key], False
    params.n_ctx, params.use_jinja, params.verbosity = window, True, _ERRORS_ONLY
    return xllamacpp.Server(params)


def _window(address: str, key: str) -> int:
    """llama.cpp shrinks the context to what the model was trained for."""
    request = Request(f"{address}/props", headers={"Authorization": f"Bearer {key}"})
    with build_opener(ProxyHandler({})).open(request, timeout=30) as reply:
        return int(json.load(reply)["default_generation_settings"]["n_ctx"])


if __name__ == "__main__":
    main()
