"""What netweld's worker can tell about its session."""

from typing import Any

from netweld.bench.engines import Entrant, Loaded
from netweld.program.dots import is_integer


def summary(loaded: Loaded) -> dict[str, Any]:
    compiled = loaded.session.summary
    return {
        "op_counts": dict(compiled.op_counts),
        "numpy_ops": dict(compiled.numpy_ops),
        "weight_bytes": compiled.weight_bytes,
        "kernels_compiled": compiled.kernels_compiled,
    }


def profile(loaded: Loaded, entrant: Entrant) -> dict[str, Any]:
    from netweld.pipeline.compile import peak_flops

    steps = loaded.session.profile(entrant.feeds)
    core_peak = peak_flops(entrant.options.get("isa"))
    integers = [is_integer(step.algorithm) for step in steps]
    integer_peak = peak_flops(entrant.options.get("isa"), integers=True) if any(integers) else 0.0
    peaks = [integer_peak if each else core_peak for each in integers]
    rates = [step.flops / step.seconds if step.seconds > 0 else 0.0 for step in steps]
    return {
        "core_peak_gflops": core_peak / 1e9,
        "core_integer_peak_gops": integer_peak / 1e9 or None,
        "steps": [
            {
                "op": step.op,
                "algorithm": step.algorithm,
                "origins": list(step.origins),
                "milliseconds": step.seconds * 1e3,
                "gflops": rate / 1e9,
                "share_of_peak": rate / (peak * entrant.threads),
            }
            for step, rate, peak in zip(steps, rates, peaks, strict=True)
        ],
    }
