import time

from hookspecs import hookimpl


def note(ctx, line):
    while (ctx.data_dir / "hold").exists():
        time.sleep(0.1)
    with open(ctx.data_dir / "heard.txt", "a") as file:
        print(line, file=file)


@hookimpl
def wiki_page_saved(event, ctx):
    note(ctx, event.path)


@hookimpl
def order_shipped(event, ctx):
    note(ctx, f"order {event.payload['number']}")
