"""Estimates of tokens. They need no tokenizer, and so are the same for every model."""

from collections.abc import Iterable

import msgspec

from hookspecs import AssistantMessage, Message

BYTES_A_TOKEN = 4
_IMAGE_TOKENS = 1500


def tokens(text: str) -> int:
    return -(-len(text.encode()) // BYTES_A_TOKEN)


def tokens_as_json(value: object) -> int:
    return -(-len(msgspec.json.encode(value)) // BYTES_A_TOKEN)


def tokens_in(messages: Iterable[Message]) -> int:
    size = 0
    for message in messages:
        if isinstance(message, AssistantMessage):
            size += len(msgspec.json.encode(message))
        else:
            size += len(message.text.encode()) + 16 + len(message.images) * _IMAGE_TOKENS * BYTES_A_TOKEN
    return size // BYTES_A_TOKEN
