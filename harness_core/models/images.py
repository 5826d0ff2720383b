"""Images on their way to a model. Resizing and converting them is the application's job."""

import binascii
import re
from collections.abc import Sequence

from harness_core.errors import UsageError
from hookspecs import AssistantMessage, Image, Message, ModelError, ToolMessage, UserMessage

MAX_IMAGE = 32 << 20
"""Characters of base64."""

UNSEEN = "This model cannot see images, so the image was left out."


def check_images(images: Sequence[Image]) -> None:
    for number, image in enumerate(images, 1):
        if not re.fullmatch(r"image/[\w.+-]+", image.mime_type):
            raise UsageError(f"Image {number} has the type {image.mime_type[:50]!r}, and not one like image/png.")
        if not 0 < len(image.data) <= MAX_IMAGE:
            raise UsageError(f"Image {number} is empty, or larger than {MAX_IMAGE >> 20} MiB.")
        try:
            binascii.a2b_base64(image.data, strict_mode=True)
        except ValueError as error:
            raise UsageError(f"The data of image {number} is not base64: {error}.") from error


def has_images(message: Message) -> bool:
    return not isinstance(message, AssistantMessage) and bool(message.images)


def in_open_prompt(messages: Sequence[Message]) -> bool:
    """Whether the latest prompt has images, and no reply yet."""
    for message in reversed(messages):
        if not isinstance(message, UserMessage):
            return False
        if message.turn:
            return bool(message.images)
    return False


def is_about_images(error: ModelError) -> bool:
    return error.kind == "other" and bool(re.search(r"image|vision|multi-?modal", str(error), re.IGNORECASE))


def without_images(message: Message, note: str) -> Message:
    if not has_images(message):
        return message
    message = message.replace(text=f"{message.text}\n[{note}]".lstrip(), images=())
    return message.replace(is_error=True) if isinstance(message, ToolMessage) else message
