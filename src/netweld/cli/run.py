"""`netweld run`"""

from pathlib import Path
from typing import Annotated

import typer

from netweld.cli.options import (
    InputOption,
    InputShapeOption,
    IsaOption,
    ModelArgument,
    ThreadsOption,
    check_destination,
    parse_input_shapes,
)
from netweld.cli.terminal import progress, say_numpy_ops, show_table


def run(
    source: ModelArgument,
    inputs: InputOption = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.npz", help="Save the outputs, by name."),
    ] = None,
    input_shape: InputShapeOption = None,
    threads: ThreadsOption = None,
    isa: IsaOption = None,
) -> None:
    """Compile a model and run it once."""
    from netweld.cli.arrays import convert_feeds, describe, name_tensors, save_arrays
    from netweld.cli.feeds import read_feeds
    from netweld.pipeline.compile import compile_model

    input_shapes = parse_input_shapes(input_shape)
    check_destination(output, models=[source])
    with progress("Compiling") as update:
        session = compile_model(source, threads, input_shapes, isa and isa.value, True, update)
        update("Running")
        declared = [*session.get_inputs(), *session.get_overridable_initializers()]
        feeds = read_feeds(inputs, [each.name for each in declared])
        results = session.run(None, convert_feeds(feeds, {x.name: x.type for x in declared}))
    say_numpy_ops(session.summary.numpy_ops)

    arrays = name_tensors([each.name for each in session.get_outputs()], results)
    if output is not None:
        save_arrays(arrays, output)
    show_table(
        ["Output", "Type", "Shape", "Smallest", "Largest"],
        [(name, *describe(array)) for name, array in arrays.items()],
        right=["Smallest", "Largest"],
    )
