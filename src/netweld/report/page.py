"""Fills the page's template. Every value is escaped, so a model's names stay text."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from netweld.files import write_atomically
from netweld.pipeline.summary.inspection import cost_rows

# Rows past these start hidden, which keeps a page of thousands of nodes quick to lay out.
_ROWS_AT_FIRST = 100


def write_report(facts: Mapping[str, Any], path: Path) -> None:
    templates = Environment(
        loader=PackageLoader("netweld.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["rows_at_first"] = _ROWS_AT_FIRST
    page = templates.get_template("page.html").render(
        facts=facts,
        title=Path(facts["model"]).name,
        stages=_stages(facts),
        costs=cost_rows(facts["costs"]),
        time_by_op=_time_by_op(facts["profile"]["steps"]) if "profile" in facts else {},
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _stages(facts: Mapping[str, Any]) -> dict[str, Mapping[str, int]]:
    """Op counts at each stage that the model went through."""
    stages = {"before": facts["ops"]["before"], "after": facts["ops"]["after"]}
    if "compiled" in facts:
        stages["compiled"] = facts["compiled"]["op_counts"]
    return stages


def _time_by_op(steps: list[Mapping[str, Any]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for step in steps:
        totals[step["op"]] += step["milliseconds"]
    return totals
