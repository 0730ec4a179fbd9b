"""`netweld run`"""

from pathlib import Path
from typing import Annotated

import typer

from netweld.cli.options import (
    BgrOption,
    InputOption,
    InputShapeOption,
    IsaOption,
    MeanOption,
    ModelArgument,
    StdOption,
    ThreadsOption,
    TuneOption,
    check_destination,
    parse_input_shapes,
    parse_normalization,
)
from netweld.cli.terminal import progress, say_numpy_ops, show_table


def run(
    source: ModelArgument,
    inputs: InputOption = None,
    mean: MeanOption = None,
    std: StdOption = None,
    bgr: BgrOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs, by name."),
    ] = None,
    input_shape: InputShapeOption = None,
    threads: ThreadsOption = None,
    isa: IsaOption = None,
    tune: TuneOption = False,
) -> None:
    """Compile a model and run it once."""
    from netweld.cli.arrays import convert_feeds, describe, name_tensors, save_arrays
    from netweld.cli.feeds import read_feeds, session_inputs
    from netweld.pipeline.compile import compile_model

    input_shapes = parse_input_shapes(input_shape)
    normalization = parse_normalization(mean, std, bgr)
    check_destination(output, models=[source])
    with progress("Compiling") as update:
        session = compile_model(
            source, threads, input_shapes, isa and isa.value, True, update, tune=tune
        )
        update("Running")
        declared = [*session.get_inputs(), *session.get_overridable_initializers()]
        feeds = read_feeds(inputs, session_inputs(session), normalization)
        results = session.run(None, convert_feeds(feeds, {x.name: x.type for x in declared}))
    say_numpy_ops(session.summary.numpy_ops)

    arrays = name_tensors([each.name for each in session.get_outputs()], results)
    if output is not None:
        save_arrays(arrays, output)
    show_table(
        ["Output", "Type", "Shape", "Smallest", "Largest", "Largest at"],
        [(name, *describe(array)) for name, array in arrays.items()],
        right=["Smallest", "Largest"],
    )
