"""Packing a streamed reply, whose events would otherwise take thirty times the room of its text.

Deltas that follow each other become one event, which is the last of them with the `text` of all. Its `pieces` has each
one's length and the milliseconds since the one before, as JSON under zlib and base64, so nothing is lost.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import accumulate, groupby, pairwise

import msgspec

from harness_core.errors import StorageError
from harness_core.run_events import RunEvent, TextDelta, ThinkingDelta

_TYPES = (TextDelta.TYPE, ThinkingDelta.TYPE)
_MILLISECOND = timedelta(milliseconds=1)


def packed(events: Iterable[RunEvent]) -> Iterator[RunEvent]:
    for type, group in groupby(events, lambda event: event.type in _TYPES and len(event.data) == 1 and event.type):
        if len(alike := list(group)) == 1 or not type:
            yield from alike
            continue
        texts = [event.data["text"] for event in alike]
        times = (datetime.fromisoformat(event.at) for event in alike)
        gaps = [(later - earlier) // _MILLISECOND for earlier, later in pairwise(times)]
        pieces = b64encode(zlib.compress(msgspec.json.encode([list(map(len, texts)), gaps]))).decode()
        yield alike[-1].replace(data={"text": "".join(texts), "pieces": pieces})


def unpacked(events: Iterable[RunEvent]) -> Iterator[RunEvent]:
    """The events as they were heard."""
    for event in events:
        if event.type not in _TYPES or "pieces" not in event.data:
            yield event
            continue
        try:
            yield from _pieces(event)
        except (ValueError, TypeError, KeyError, OverflowError, zlib.error) as error:
            raise StorageError(f"Event {event.seq} of the run {event.run_id} is damaged: {error}.") from error


def _pieces(event: RunEvent) -> Iterator[RunEvent]:
    lengths, gaps = msgspec.json.decode(zlib.decompress(b64decode(event.data["pieces"])))
    began = datetime.fromisoformat(event.at) - sum(gaps) * _MILLISECOND
    spans = zip(pairwise(accumulate(lengths, initial=0)), accumulate(gaps, initial=0), strict=True)
    for seq, ((start, end), since) in enumerate(spans, event.seq - len(gaps)):
        at = (began + since * _MILLISECOND).isoformat(timespec="milliseconds")
        yield event.replace(seq=seq, at=at, data={"text": event.data["text"][start:end]})
