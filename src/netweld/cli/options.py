"""The arguments that several commands share."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from netweld.cli.terminal import printable
from netweld.errors import InputError, NetweldError


class Isa(StrEnum):
    avx512_amx = "avx512+amx"
    avx512_vnni = "avx512+vnni"
    avx512 = "avx512"
    avx2_vnni = "avx2+vnni"
    avx2 = "avx2"
    neon_dot = "neon+dot"
    neon = "neon"
    generic = "generic"


ModelArgument = Annotated[
    Path, typer.Argument(metavar="IN", help="An ONNX, TFLite or Circle model.")
]
InputShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input-shape",
        metavar="NAME:DIMS",
        help="Fix or name an input's dims, as in x:1,3,224,224. May be repeated.",
    ),
]
InputOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=FILE",
        help="An input's data: a picture, a .npy file or an .npz of several. May be repeated.",
    ),
]
MeanOption = Annotated[
    str | None,
    typer.Option(metavar="R,G,B", help="Subtract this from a picture, as 0.485,0.456,0.406."),
]
StdOption = Annotated[
    str | None,
    typer.Option(metavar="R,G,B", help="Then divide by this deviation, as 0.229,0.224,0.225."),
]
BgrOption = Annotated[bool, typer.Option("--bgr", help="Give a picture with blue first.")]
ThreadsOption = Annotated[
    int | None, typer.Option(min=1, help="Default: the cores that this process may use.")
]
IsaOption = Annotated[
    Isa | None, typer.Option(case_sensitive=False, help="Default: the best that this CPU has.")
]
WinogradOption = Annotated[bool, typer.Option(help="Allow Winograd, Strassen and paired sums.")]
TuneOption = Annotated[
    bool, typer.Option("--tune", help="Time several kernels for each layer, and keep the fastest.")
]
ReportOption = Annotated[
    Path | None, typer.Option("--report", metavar="R.html", help="Write a self-contained page.")
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print the report's facts as JSON instead of tables.")
]


@dataclass(frozen=True)
class Normalization:
    """How a picture's pixels become numbers."""

    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    bgr: bool = False


def parse_normalization(mean: str | None, std: str | None, bgr: bool) -> Normalization:
    deviation = _numbers(std, "--std", imagenet="0.229,0.224,0.225")
    if 0 in deviation:
        raise typer.BadParameter("a deviation cannot be 0", param_hint="--std")
    return Normalization(_numbers(mean, "--mean", imagenet="0.485,0.456,0.406"), deviation, bgr)


def _numbers(text: str | None, flag: str, imagenet: str) -> tuple[float, ...]:
    words = (imagenet if text == "imagenet" else text or "").strip("[]()").replace(",", " ").split()
    try:
        return tuple(float(Fraction(word)) for word in words)
    except (ValueError, ArithmeticError):
        message = f"{text!r} is neither a number, one for each channel, nor `imagenet`"
        raise typer.BadParameter(message, param_hint=flag) from None


def parse_input_shapes(flags: list[str] | None) -> dict[str, list[int | str]] | None:
    """A flag that cannot be read is wrong usage. Without flags, onnx is not imported."""
    if not flags:
        return None
    from netweld.shapes import parse_input_shape_flags

    try:
        return parse_input_shape_flags(flags)
    except InputError as error:
        raise typer.BadParameter(printable(error), param_hint="--input-shape") from error


def check_destination(path: Path | None, models: Iterable[Path] = ()) -> None:
    """Refuses now what would fail after all the work, or would destroy one of the models."""
    if path is None:
        return
    if any(os.path.realpath(path) == os.path.realpath(model) for model in models):
        raise typer.BadParameter(f"writing {printable(path)} would overwrite the model")
    if path.is_dir():
        raise NetweldError(f"cannot write {path}: it is a folder")
    if not path.absolute().parent.is_dir():
        raise NetweldError(f"cannot write {path}: its folder does not exist")
