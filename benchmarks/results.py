"""The JSON file that the measuring scripts add to and `benchmarks.publish` reads."""

import json
from pathlib import Path
from statistics import geometric_mean

from netweld.bench.machine import describe_machine


def add_output_option(parser):
    parser.add_argument("-o", "--output", type=Path, help="a JSON file to make or to update")


def record(path, section, key, facts):
    if path is None:
        return
    machine = describe_machine()
    results = json.loads(path.read_text()) if path.exists() else {"machine": machine}
    if results["machine"] != machine:
        raise SystemExit(f"{path} was measured on another machine: {results['machine']}")
    results.setdefault(section, {})[key] = facts
    path.write_text(json.dumps(_rounded(results), indent=1) + "\n")


def _rounded(facts):
    if isinstance(facts, dict):
        return {key: _rounded(value) for key, value in facts.items()}
    return float(f"{facts:.4g}") if isinstance(facts, float) else facts


def lead(race):
    """netweld's speed over the fastest peer, or None where no peer ran."""
    engines = race["engines"]
    return min(
        (engines[name]["netweld_speed"] for name in engines.keys() - {"netweld"}), default=None
    )


def mean_lead(races):
    leads = [lead(race) for race in races if lead(race)]
    return geometric_mean(leads) if leads else None


def times(ratio):
    return "" if ratio is None else f"{ratio:.2f}x"
