"""Server-sent events, from bytes that may be cut anywhere."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain

from hookspecs import ModelError

MAX_EVENT = 32 << 20


def batches(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """For each block, the data of the events that it completes. A body that is plain JSON counts as one event."""
    blocks, head = iter(blocks), b""
    for block in blocks:
        head = (head + block).removeprefix(BOM_UTF8).lstrip()
        if not BOM_UTF8.startswith(head):
            break
    if head.startswith((b"{", b"[")):
        yield [b"".join([head, *blocks])]
        return
    if head[:9].lower().startswith((b"<html", b"<!doctype")):
        raise ModelError("The server answered with a web page. Check its address, which often ends in /v1.")
    data: list[bytes] = []
    for lines in _lines(chain([head], blocks, [b"\n\n"])):
        batch = []
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif data and not line:
                batch.append(b"\n".join(data))
                data = []
        yield batch


def _lines(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    rest = bytearray()
    for block in blocks:
        if end := block.rfind(b"\n") + 1:
            yield (bytes(rest) + block[:end]).splitlines()
            rest.clear()
        rest += block[end:]
        if len(rest) > MAX_EVENT:
            raise ModelError(f"The server sent an event of more than {MAX_EVENT >> 20} MiB.")
