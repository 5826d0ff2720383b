"""Images, known by their bytes, in a form that every model's service accepts."""

import io
import re
import warnings
from base64 import b64encode

from hookspecs.messages import Image, ToolResult
from hookspecs.results import ToolError

MAX_SIDE = 2000
"""Pixels. Anthropic refuses more once a conversation holds many images."""
MAX_SENT = 3 << 20
"""Bytes, which base64 makes a third more. Services refuse from 5 MB."""
MAX_PIXELS = 150_000_000

_SIGNATURE = rb"(?s)\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftypavif"
_ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")
_ORIENTATION = 0x0112


def is_image(head: bytes) -> bool:
    return bool(re.match(_SIGNATURE, head))


def shown_image(path: str, data: bytes) -> ToolResult:
    """Each is decoded first: a damaged one would stay in the conversation, and have every later request refused."""
    from PIL import Image as pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            picture = pillow.open(io.BytesIO(data), formats=(*_ACCEPTED, "BMP", "TIFF", "AVIF"))
            kind, (width, height), frames = picture.format or "", picture.size, getattr(picture, "n_frames", 1)
            if width * height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            picture.load()
            is_upright = picture.getexif().get(_ORIENTATION, 1) == 1
    except Exception as error:  # each of Pillow's decoders fails in its own way
        reason = "it is damaged" if isinstance(error, UnidentifiedImageError) else error
        raise ToolError(f"{path} starts like an image, but cannot be shown: {reason}.") from error
    text = f"The image {path} ({kind}, {width}x{height})"
    if kind in _ACCEPTED and frames == 1 and is_upright and max(width, height) <= MAX_SIDE and len(data) <= MAX_SENT:
        return _result(text, data, kind)

    copy = ImageOps.exif_transpose(picture)
    full_size = copy.size
    copy = copy.convert("RGBA" if copy.has_transparency_data else "RGB")
    kind = "JPEG" if kind in ("JPEG", "MPO") else "PNG"
    side = MAX_SIDE
    while True:
        copy.thumbnail((side, side))
        copy.save(encoded := io.BytesIO(), kind, quality=85, compress_level=3)
        if encoded.tell() <= MAX_SENT:
            break
        if kind == "PNG" and copy.mode == "RGB":
            kind = "JPEG"
        else:
            side = max(copy.size) * 3 // 4
    text += f", shrunk to {copy.width}x{copy.height}" if copy.size != full_size else ""
    text += f", the first of {frames} frames" if frames > 1 else ""
    return _result(text, encoded.getvalue(), kind)


def _result(text: str, data: bytes, kind: str) -> ToolResult:
    return ToolResult(text, (Image(b64encode(data).decode(), f"image/{kind.lower()}"),))
