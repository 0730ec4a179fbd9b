"""`netweld shapes`"""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import typer

from netweld.cli.options import InputShapeOption, ModelArgument, parse_input_shapes
from netweld.cli.terminal import printable, progress, say, show, show_table
from netweld.process.imports import import_onnx_ir


def shapes(
    source: ModelArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.onnx", help="Save the model with its shapes."),
    ] = None,
    input_shape: InputShapeOption = None,
) -> None:
    """Show every tensor's shape as formulas, and what the model demands of its inputs."""
    import_onnx_ir()
    from netweld.pipeline.shapes import infer_shapes

    input_shapes = parse_input_shapes(input_shape)
    with progress("Inferring shapes"):
        inference = infer_shapes(source, input_shapes)
        if output is not None:
            inference.save(output)
    show_table(["Tensor", "Op", "Type", "Shape", "Value"], map(astuple, inference.rows()))
    names = inference.made_up_names()
    _show_list("Made-up names", [f"{name} is {place}" for name, place in names.items()])
    _show_list("Constraints", [str(constraint) for constraint in inference.shapes.constraints])
    if output is not None:
        say(f"Wrote {output}")


def _show_list(title: str, lines: list[str]) -> None:
    if lines:
        show("\n  ".join([f"\n{title}:", *map(printable, lines)]))
