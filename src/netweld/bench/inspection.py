"""What netweld's worker can tell about its session."""

from typing import Any

from netweld.bench.engines import Entrant, Loaded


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
    rates = [step.flops / step.seconds if step.seconds > 0 else 0.0 for step in steps]
    return {
        "core_peak_gflops": core_peak / 1e9,
        "steps": [
            {
                "op": step.op,
                "algorithm": step.algorithm,
                "origins": list(step.origins),
                "milliseconds": step.seconds * 1e3,
                "gflops": rate / 1e9,
                "share_of_peak": rate / (core_peak * entrant.threads),
            }
            for step, rate in zip(steps, rates, strict=True)
        ],
    }
