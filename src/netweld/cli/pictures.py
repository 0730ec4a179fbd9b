"""A picture as an input's data, in the input's own layout, size and type."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netweld.cli.options import Normalization
from netweld.errors import InputError, UnsupportedError

_MAGIC = (b"\x89PNG", b"\xff\xd8\xff")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".gif")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LAYOUTS = {2: ["HW"], 3: ["CHW", "HWC", "NHW"], 4: ["NCHW", "NHWC"]}


@dataclass(frozen=True)
class Declared:
    """An input. An open dim is None."""

    dtype: str | None
    shape: list[int | None] | None
    has_default: bool = False


def is_picture(path: Path, head: bytes) -> bool:
    return head.startswith(_MAGIC) or path.suffix.lower() in _SUFFIXES


def read_picture(
    path: Path, name: str, declared: Declared, normalization: Normalization
) -> tuple[NDArray[Any], str]:
    """The array, and an account of how it was made."""
    layout, sizes = _layout(name, declared.shape or [None] * 4)
    pixels, account = _pixels(path, sizes.get("C", 1) or 3, sizes["W"], sizes["H"])
    if normalization.bgr and pixels.shape[2] > 1:
        pixels, account = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]], f"{account}, blue first"
    values, scaling = _values(pixels, name, declared.dtype or "float32", normalization)
    batch = np.repeat(values[None], sizes.get("N") or 1, axis=0)
    order = [*layout, *(axis for axis in "NHWC" if axis not in layout)]
    array = batch.transpose(["NHWC".index(axis) for axis in order])
    array = np.ascontiguousarray(array.reshape(array.shape[: len(layout)]))
    return array, f"{account}, {scaling}, as {array.dtype} {layout} {list(array.shape)}"


def _layout(name: str, shape: list[int | None]) -> tuple[str, dict[str, int | None]]:
    """A dim that is a number of channels says more than an open one, and 3 more than 1."""
    options = [(each, dict(zip(each, shape, strict=True))) for each in _LAYOUTS.get(len(shape), ())]
    for channels in (3, 1, 4, None):
        for layout, sizes in options:
            is_flat = len(shape) == 2 and 1 in shape
            if sizes.get("C", 1) == channels and not is_flat and 0 not in shape:
                return layout, sizes
    shown = ["?" if size is None else size for size in shape]
    raise InputError(f"input {name!r} has shape {shown}, which is not a picture's")


def _pixels(
    path: Path, channels: int, width: int | None, height: int | None
) -> tuple[NDArray[np.uint8], str]:
    """Rows, columns and channels. An open size follows the picture's proportions."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UnsupportedError(
            f"reading {path} needs Pillow, which netweld's `pictures` extra installs"
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            picture = ImageOps.exif_transpose(file) or file
            if picture.mode.startswith("I"):  # `convert` would clip its 16 bits
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            picture = picture.convert(_MODES[channels])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the picture {path}: {error}") from error
    scale = width / picture.width if width else height / picture.height if height else 1
    size = (
        width or max(round(picture.width * scale), 1),
        height or max(round(picture.height * scale), 1),
    )
    account = f"{picture.width}x{picture.height} {'grey' if channels == 1 else picture.mode}"
    if size != picture.size:
        crops = width and height and width * picture.height != height * picture.width
        account += (
            f", {'cropped at the centre and ' if crops else ''}resized to {size[0]}x{size[1]}"
        )
        picture = ImageOps.fit(picture, size)
    return np.asarray(picture).reshape(size[1], size[0], channels), account


def _values(
    pixels: NDArray[np.uint8], name: str, dtype: str, normalization: Normalization
) -> tuple[NDArray[Any], str]:
    mean, deviation = normalization.mean, normalization.deviation
    if not dtype.startswith("float"):
        if not dtype.startswith(("int", "uint")) or mean or deviation:
            reason = "--mean and --std need floats" if "int" in dtype else "a picture has numbers"
            raise InputError(f"input {name!r} is {dtype}, but {reason}")
        offset = 128 if dtype == "int8" else 0
        return (pixels.astype(int) - offset).astype(dtype), f"from {-offset} to {255 - offset}"
    for flag, numbers in (("--mean", mean), ("--std", deviation)):
        if len(numbers) not in (0, 1, pixels.shape[2]):
            raise InputError(f"{flag} has {len(numbers)} numbers, for {pixels.shape[2]} channels")
    top = 255 if max(mean + deviation, default=0) > 1 else 1
    values = (pixels * (top / 255) - np.array(mean or 0)) / np.array(deviation or 1)
    steps = [f"from 0 to {top}"]
    steps += [f"minus {_listed(mean)}"] * bool(mean)
    steps += [f"divided by {_listed(deviation)}"] * bool(deviation)
    hint = "" if mean or deviation else " (--mean and --std change that)"
    return values.astype(dtype), ", ".join(steps) + hint


def _listed(numbers: tuple[float, ...]) -> str:
    return ",".join(f"{number:g}" for number in numbers)
