"""`bench --profile`: where the time goes, in the terminal's width."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from netweld.cli.terminal import show, show_table

Step = Mapping[str, Any]

_SLOWEST = 10


def show_profile(profile: Mapping[str, Any], *, all_steps: bool) -> None:
    steps = profile["steps"]
    total = sum(step["milliseconds"] for step in steps) or 1.0
    by_op: dict[str, list[float]] = defaultdict(list)
    for step in steps:
        by_op[_kind(step)].append(step["milliseconds"])
    rows = [
        (op, len(times), f"{sum(times):.3f}", f"{sum(times) / total:.1%}")
        for op, times in sorted(by_op.items(), key=lambda item: -sum(item[1]))
    ]
    show("Totals by op:")
    show_table(["Op", "Steps", "ms", "Share"], rows, right=["Steps", "ms", "Share"], cut=["Op"])

    slowest = sorted(steps, key=lambda step: -step["milliseconds"])[:_SLOWEST]
    rest = f" (--all-steps lists all {len(steps)})" if len(slowest) < len(steps) else ""
    show(f"\nThe slowest steps{'' if all_steps else rest}:")
    _show_steps(slowest, total)
    if all_steps:
        show("\nEvery step, in order:")
        _show_steps(steps, total)
    peak, integers = f"{profile['core_peak_gflops']:.0f} GFLOP/s", profile["core_integer_peak_gops"]
    peak += f", and {integers:.0f} GOP/s for the steps on integers" if integers else ""
    show(f"\nOne core's measured peak is {peak}.\n")


def _kind(step: Step) -> str:
    """A chain is named by each of its kinds of op, once."""
    return " + ".join(dict.fromkeys(_name(step).split(" + ")))


def _name(step: Step) -> str:
    return str(step["op"]).replace("nchwc.", "")


def _show_steps(steps: Sequence[Step], total: float) -> None:
    headers = ["Step", "Algorithm", "ms", "Share", "GFLOP/s", "Of peak", "Original nodes"]
    rows = [
        (
            _name(step),
            step["algorithm"],
            f"{step['milliseconds']:.3f}",
            f"{step['milliseconds'] / total:.1%}",
            f"{step['gflops']:.1f}" if step["gflops"] else "",
            f"{step['share_of_peak']:.0%}" if step["gflops"] else "",
            ", ".join(step["origins"]),
        )
        for step in steps
    ]
    show_table(headers, rows, right=headers[2:6], cut=["Step", "Algorithm", "Original nodes"])
