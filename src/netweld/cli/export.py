"""`netweld export`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from netweld.cli.options import (
    InputShapeOption,
    IsaOption,
    ModelArgument,
    TuneOption,
    WinogradOption,
    parse_input_shapes,
)
from netweld.cli.terminal import progress, show_table
from netweld.process.imports import import_onnx_ir


class System(StrEnum):
    linux = "linux"
    macos = "macos"
    windows = "windows"


def export(
    source: ModelArgument,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where the files go.")],
    input_shape: InputShapeOption = None,
    isa: IsaOption = None,
    system: Annotated[
        System | None, typer.Option(case_sensitive=False, help="Default: this one.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Name symbols and files nw_NAME. Default: IN's name.")
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(
            min=1, max=256, help="The threads to plan for. Default: this machine's cores."
        ),
    ] = None,
    winograd: WinogradOption = True,
    tune: TuneOption = False,
) -> None:
    """Compile a model to a C library, with a header and an example."""
    import_onnx_ir()
    input_shapes = parse_input_shapes(input_shape)

    from netweld.pipeline import export as pipeline

    with progress("Exporting") as update:
        paths = pipeline.export(
            source,
            folder,
            name=name,
            input_shapes=input_shapes,
            isa=isa and isa.value,
            system=system and system.value,
            threads=threads,
            winograd=winograd,
            tune=tune,
            progress=update,
        )
    rows = [(path, f"{path.stat().st_size:,}") for path in paths]
    show_table(["File", "Bytes"], rows, right=["Bytes"])
