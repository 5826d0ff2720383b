"""Images on their way to a model. Resizing and converting them is the application's job."""

import binascii
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, islice
from pathlib import Path

from blake3 import blake3

from harness_core.errors import UsageError
from harness_core.storage.document import Document, Versioned
from hookspecs import AssistantMessage, Image, Message, ModelError, ToolMessage, UserMessage

MAX_IMAGE = 32 << 20
"""Characters of base64."""

UNSEEN = "This model cannot see images, so the image was left out."
_REFUSED = "The model's server refused the image, so it was left out."

_GUESSES = 7
"""How many choices among some images are tried before all of them are left out."""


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


def is_about_images(error: ModelError) -> bool:
    words = r"image|vision|multi-?modal|mime.?type|content must be a string"
    return error.kind == "other" and bool(re.search(words, str(error), re.IGNORECASE))


def for_a_blind_model(message: Message) -> Message:
    if not _images_in(message):
        return message
    message = message.replace(text=f"{message.text}\n[{UNSEEN}]".lstrip(), images=())
    return message.replace(is_error=True) if isinstance(message, ToolMessage) else message


class _Refused(Versioned):
    models: dict[str, list[str]] = {}
    """The hashes of the images that each model's server refused."""


class RefusedImages:
    """The images of a session that one model's server will not take. A refusal does not say which, so we guess.

    The images of a prompt that has no reply yet are never left out: the person must hear that they were refused.
    """

    def __init__(self, session_folder: Path | None, model: str) -> None:
        self._document = session_folder and Document(session_folder / "refused-images.json", _Refused, cache=True)
        self._model = model

    def left_out(self, messages: Sequence[Message], guess: Collection[str] = ()) -> Sequence[Message]:
        """The messages with a note in place of each image that was refused before, or is in the `guess`."""
        if not (refused := {*self._known(), *guess}):
            return messages
        prompt = _open_prompt(messages)
        return [message if message is prompt else _without(message, refused) for message in messages]

    def guesses(self, messages: Sequence[Message]) -> Iterator[frozenset[str]]:
        """What to try leaving out: as little as may be, and first what the server has not replied to before."""
        prompt, known = _open_prompt(messages), self._known()
        ages: dict[str, int] = {}
        replies = 0
        for message in reversed(messages):
            replies += isinstance(message, AssistantMessage)
            for hash in map(_hash, () if message is prompt else reversed(_images_in(message))):
                if hash not in known:
                    ages.setdefault(hash, replies)
        every, new = list(ages), [hash for hash, age in ages.items() if age == 0]
        older_half = every[len(every) // 2 :]  # some services limit the number of images
        choices = [*_few_of(new), new, *_few_of(every), older_half, every]
        return iter(dict.fromkeys(frozenset(choice) for choice in choices if choice))

    def add(self, hashes: Collection[str]) -> None:
        if self._document:
            with self._document.edit() as refused:
                refused.models.setdefault(self._model, []).extend(hashes)

    def _known(self) -> Sequence[str]:
        return self._document.read().models.get(self._model, ()) if self._document else ()


def _few_of(hashes: Sequence[str]) -> Iterator[Sequence[str]]:
    return islice((choice for size in range(1, len(hashes)) for choice in combinations(hashes, size)), _GUESSES)


def _open_prompt(messages: Sequence[Message]) -> UserMessage | None:
    """The latest prompt, if it has no reply yet."""
    for message in reversed(messages):
        if not isinstance(message, UserMessage):
            break
        if message.turn:
            return message
    return None


def _without(message: Message, refused: Collection[str]) -> Message:
    kept = tuple(image for image in _images_in(message) if _hash(image) not in refused)
    if len(kept) == len(_images_in(message)):
        return message
    return message.replace(text=f"{message.text}\n[{_REFUSED}]".lstrip(), images=kept)


def _images_in(message: Message) -> tuple[Image, ...]:
    return () if isinstance(message, AssistantMessage) else message.images


def _hash(image: Image) -> str:
    return blake3(image.data.encode()).hexdigest(12)
