"""One file for each session, in the plugin's data folder."""

import threading
from urllib.parse import quote

import msgspec

from hookspecs import Context, Request, Response, RunEvent, hookimpl

lock = threading.Lock()  # `run_event` has a thread of its own


@hookimpl(trylast=True)
def model_request(request: Request, ctx: Context) -> None:
    write(ctx, request)


@hookimpl(trylast=True)
def model_response(response: Response, ctx: Context) -> None:
    write(ctx, response)


@hookimpl
def run_event(event: RunEvent, ctx: Context) -> None:
    if not event.type.endswith(".delta"):
        write(ctx, event)


def write(ctx: Context, record: object) -> None:
    with lock, open(ctx.data_dir / f"{quote(ctx.session_id or 'no session', safe='')}.jsonl", "ab") as file:
        file.write(msgspec.json.encode(record) + b"\n")
