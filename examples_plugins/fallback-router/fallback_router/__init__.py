"""A model that has failed rests for a while, so that each request need not wait for it to fail again."""

import time

from hookspecs import Context, Failure, Request, Retry, hookimpl

resting_until: dict[str, float] = {}


@hookimpl
def model_failed(failure: Failure, ctx: Context) -> Retry | None:
    if failure.kind not in ("limit", "unavailable"):
        return None
    resting_until[failure.model] = time.monotonic() + ctx.settings["rest"]
    model = spare(ctx, failure.model)
    return Retry(model) if model else None


@hookimpl(tryfirst=True, on_error="continue")  # first, so that other plugins see where the request goes
def model_request(request: Request, ctx: Context) -> Request | None:
    model = spare(ctx, request.model) if is_resting(request.model) else None
    return request.replace(model=model) if model else None


def spare(ctx: Context, failed: str) -> str | None:
    return next((model for model in ctx.settings["models"] if model != failed and not is_resting(model)), None)


def is_resting(model: str) -> bool:
    return resting_until.get(model, 0) > time.monotonic()
