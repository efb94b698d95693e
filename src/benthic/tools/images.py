"""Makes an image safe to put in a conversation, where one that a provider rejects would fail every turn."""

import io
import math
import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError
from benthic.tools.base import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_SIDE = 2000
MAX_BYTES = 2_000_000
MAX_SOURCE_PIXELS = 80_000_000
_READABLE = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_TAKEN_EVERYWHERE = ("PNG", "JPEG", "WEBP")
_SIGNATURE = re.compile(rb"(?s)\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*")
_TALL = 2.5  # times its width; a phone's screen is less
_SLICE_PIXELS = 1500  # providers shrink what is larger
_OVERLAP_PIXELS = 50  # so that no line of text is only ever seen cut
_ORIENTATION = 0x0112


def looks_like_image(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))


def prepare_image(data: bytes, name: str) -> Image:
    """Decode it in full, and shrink or convert it where needed. `name` is for the error message."""
    return _prepared(_decoded(data, name), data)


def slices_of(data: bytes, name: str) -> tuple[tuple[int, int], int, Callable[[int], Image]]:
    """An image's size, how many slices keep it legible, and a function that makes each."""
    picture = _decoded(data, name)
    width, height = picture.size
    if height <= max(MAX_SIDE, _TALL * width) or picture.getexif().get(_ORIENTATION, 1) != 1:
        return picture.size, 1, lambda _: _prepared(picture, data)
    tall = max(_SLICE_PIXELS, width)
    step = tall - _OVERLAP_PIXELS

    def slice_at(index: int) -> Image:
        return _shrunk(
            picture.crop((0, index * step, width, min(height, index * step + tall))), lossless=True
        )

    return picture.size, math.ceil((height - _OVERLAP_PIXELS) / step), slice_at


def _decoded(data: bytes, name: str) -> "Picture":
    import PIL.Image

    too_large = f"{name} has over {MAX_SOURCE_PIXELS // 10**6} million pixels. Scale it down first."
    warnings.filterwarnings("ignore", module=r"PIL\.")  # they would land on the user's terminal
    try:
        picture = PIL.Image.open(io.BytesIO(data), formats=_READABLE)
        if picture.width * picture.height > MAX_SOURCE_PIXELS:
            raise BenthicError(too_large)
        picture.load()
        picture.getexif()
    except PIL.Image.DecompressionBombError:
        raise BenthicError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError):  # Pillow raises all four for damaged files
        raise BenthicError(f"{name} is damaged, or not a {', '.join(_READABLE)} image.") from None
    return picture


def _prepared(picture: "Picture", data: bytes) -> Image:
    from PIL import ImageOps

    if (
        picture.format in _TAKEN_EVERYWHERE
        and picture.mode in ("RGB", "RGBA", "L", "P")
        and max(picture.size) <= MAX_SIDE
        and len(data) <= MAX_BYTES
        and not getattr(picture, "is_animated", False)
        and picture.getexif().get(_ORIENTATION, 1) == 1
    ):
        return Image(f"image/{picture.format.lower()}", data)
    try:
        ImageOps.exif_transpose(picture, in_place=True)
        return _shrunk(picture, lossless=picture.format not in ("JPEG", "MPO"))
    except (OSError, ValueError, SyntaxError) as error:
        raise BenthicError(f"The image can't be converted: {error}.") from None


def _shrunk(picture: "Picture", lossless: bool) -> Image:
    import PIL.Image

    if picture.mode.startswith("I;16"):  # converting would clip nearly every pixel to white
        picture = picture.convert("I").point(lambda value: value / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    if lossless and len(data := _saved(picture, "PNG")) <= MAX_BYTES:
        return Image("image/png", data)
    opaque = PIL.Image.new("RGB", picture.size, "white")
    opaque.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    while len(data := _saved(opaque, "JPEG", quality=85)) > MAX_BYTES:
        side = max(opaque.size) * 3 // 4
        opaque.thumbnail((side, side))
    return Image("image/jpeg", data)


def _saved(picture: "Picture", kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()
