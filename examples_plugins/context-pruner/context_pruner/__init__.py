"""Only requests are pruned. The history keeps every result, so detaching the plugin brings them back."""

from hookspecs import Context, Request, ToolMessage, hookimpl


@hookimpl(on_error="continue")  # an unpruned request is only dearer
def model_request(request: Request, ctx: Context) -> Request | None:
    keep, messages = max(ctx.settings["keep"], 1), list(request.messages)
    results = [(at, message) for at, message in enumerate(messages) if isinstance(message, ToolMessage)]
    # In batches, since each change to an old message costs the provider's cache from there on.
    old = results[: max(len(results) // keep - 1, 0) * keep]
    long = [(at, one) for at, one in old if one.images or len(one.text) > ctx.settings["longer_than"]]
    for at, result in long:
        note = f"[{len(result.text):,} characters were pruned. Call {result.name} again if you need them.]"
        messages[at] = result.replace(text=note, images=())
    return request.replace(messages=messages) if long else None
