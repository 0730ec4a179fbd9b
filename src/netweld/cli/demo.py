"""`netweld demo`"""

from netweld.cli.terminal import progress, show, show_table
from netweld.errors import CheckError


def demo() -> None:
    """Build a small residual CNN, then optimize, compile, check and time it."""
    from statistics import median
    from timeit import repeat

    import numpy as np

    import netweld
    from netweld.bench.agreement import ONNX_TOLERANCE
    from netweld.bench.demo_model import INPUT_SHAPE, demo_model
    from netweld.check.outputs import measure
    from netweld.evaluate import run_model

    model = demo_model()
    feeds = {"image": np.random.default_rng(1).standard_normal(INPUT_SHAPE, np.float32)}
    show(f"A residual CNN with BatchNorm, on a {'x'.join(map(str, INPUT_SHAPE))} image.\n")
    show(netweld.optimize(model))

    with progress("Compiling"):
        session = netweld.compile(model)
    with progress("Checking"):
        error = measure.error(session.run(None, feeds), run_model(model, feeds))
    measured = f"the reference evaluator: error {error:.1e}, limit {ONNX_TOLERANCE:.0e}"
    if error > ONNX_TOLERANCE:
        raise CheckError(f"the compiled model differs from {measured}")

    steps = session.profile(feeds)
    show(f"\nCompiled to {len(steps)} native steps:")
    show_table(
        ["Step", "Algorithm", "Fused from"],
        [(step.op, step.algorithm, ", ".join(step.origins)) for step in steps],
    )
    seconds = median(repeat(lambda: session.run(None, feeds), number=1, repeat=200))
    rate = sum(step.flops for step in steps) / seconds
    show(f"\nCheck passed: the outputs agree with {measured}.")
    show(f"One run takes {seconds * 1e3:.2f} ms, which is {rate / 1e9:.0f} GFLOP/s.")
