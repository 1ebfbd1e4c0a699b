"""The value that a file stands for: an array, JSON, an image's pixels, or the file's own bytes."""

import base64
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from salver.errors import InvalidArgument
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_LONG_NUMBER = re.compile(rb"\d{16}\.|\d{15}[eE]\+?1")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        from salver.savedmodel.reader import unreadable  # a client has no other use for that module

        raise unreadable(error) from None


def read_value(path: Path, spec: TensorSpec) -> Any:
    content = read_bytes(path)
    match path.suffix.lower():
        case ".npy":
            return _array(content, path)
        case ".json":
            return _json_value(content, path, spec)
    return content if spec.dtype == "string" else _pixels(content, path, spec)


def _json_value(content: bytes, path: Path, spec: TensorSpec) -> Any:
    value = parse_json(content, str(path))
    may_be_example = spec.dtype == "string"
    if not may_be_example and isinstance(value, dict) and value.keys() & {"instances", "inputs"}:
        raise InvalidArgument(
            f"{path} is a whole REST request. Send it with curl, or give a file that holds only this input's numbers."
        )
    return value


def parse_json(text: str | bytes, source: str) -> Any:
    """As in the REST API, NaN and Infinity are numbers, and `{"b64": ...}` stands for bytes."""
    try:
        has_long_numbers = _LONG_NUMBER.search(text if isinstance(text, bytes) else text.encode(errors="replace"))
        return json.loads(text, object_hook=_bytes_or_object, parse_float=exact_number if has_long_numbers else None)
    except UnicodeDecodeError:
        raise InvalidArgument(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{source} is not valid JSON: {error}.") from None


def exact_number(text: str) -> float:
    """An int where every digit of a large whole number is written out, since a float would round it to another."""
    if not 1e11 <= abs(number := float(text)) < 2**64:
        return number
    exact = Decimal(text)
    return int(exact) if exact == int(exact) and int(exact.as_tuple().exponent) <= 0 else number


def _bytes_or_object(members: dict[str, Any]) -> Any:
    if len(members) == 1 and isinstance(encoded := members.get("b64"), str):
        try:
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True)
        except ValueError:
            raise ValueError('a "b64" value is not base64') from None
    return members


def _array(content: bytes, path: Path) -> Array:
    try:
        array: Array = np.lib.format.read_array(BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise InvalidArgument(f"{path} is not an array that numpy.save wrote without pickle: {error}") from None
    return array


def _pixels(content: bytes, path: Path, spec: TensorSpec) -> Array:
    """Neither scaled nor resized: only the model's author knows how that was done in training."""
    from PIL import Image, ImageOps

    try:
        image = Image.open(BytesIO(content))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise InvalidArgument(
            f"it takes {spec}, and {path} is not a whole image. Other numbers go in a .npy or .json file."
        ) from None
    for pixels in _layouts(image):
        if spec.fits((1, *pixels.shape)) or spec.fits(pixels.shape):
            return pixels
    raise InvalidArgument(
        f"it takes {spec}, and {path} is {image.height} pixels high and {image.width} wide. Resize the image, "
        "or export the model with --image_bytes so that it resizes images itself."
    )


def _layouts(image: "Image") -> Iterator[Array]:
    """The ways that models take an image, the usual ones first."""
    if image.mode.startswith(("I", "F")):  # converting would clip these to 8 bits
        colourings = [np.atleast_3d(np.asarray(image))]
    else:
        colourings = [np.atleast_3d(np.asarray(image.convert(mode))) for mode in ("RGB", "L", "RGBA")]
    yield from colourings
    yield from (pixels[..., 0] for pixels in colourings if pixels.shape[-1] == 1)
    yield from (pixels.transpose(2, 0, 1) for pixels in colourings)
    yield from (pixels.ravel() for pixels in colourings)
