"""Turn measured results into the tables of docs/performance.md and the README's chart."""

import argparse
import json
import re
from pathlib import Path

from benchmarks.chart import draw_chart
from benchmarks.results import mean_lead, times
from benchmarks.sets import OTHERS, SETS, set_of

START, END = "<!-- results: written by benchmarks.publish -->", "<!-- end of results -->"
_NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "litert": "LiteRT"}
_RATIOS = {
    "sizes": ("New sizes and small calls", "On one thread", "Ratio"),
    "scaling": ("Scaling", "Comparison", "Speed per image"),
    "exported": ("Exported libraries", "Model", "Speed over the session"),
}


def grouped(results):
    """Races by set title, then by model, then by thread count."""
    groups = {each.title: {name: {} for name in each.models} for each in [*SETS.values(), OTHERS]}
    for race in results.get("races", {}).values():
        models = groups[set_of(race["model"]).title]
        models.setdefault(race["model"], {})[race["threads"]] = race
    return {
        title: {name: races for name, races in models.items() if races}
        for title, models in groups.items()
        if any(models.values())
    }


def _table(headers, rows):
    rule = ["---"] + ["---:"] * (len(headers) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headers, rule, *rows])


def _three_digits(number):
    return f"{float(format(number, '.3g')):g}"


def _speed(race, name):
    engine = race["engines"].get(name)
    if engine is None:
        return "failed" if "failed" in race or name in race.get("left_out", ()) else ""
    verdict = {True: "", False: " (peer wrong)", None: " (unchecked)"}[engine["agrees"]]
    return times(engine["netweld_speed"]) + verdict


def _race_table(models):
    """One time for each model, since times from different minutes cannot be compared."""
    races = [race for by_threads in models.values() for race in by_threads.values()]
    peers = list(dict.fromkeys(n for race in races for n in race["engines"] if n != "netweld"))
    headers, means, rows = ["Model", "ms"], ["**Mean over the faster peer**", ""], []
    for name, by_threads in models.items():
        ours = by_threads[min(by_threads)]["engines"].get("netweld")
        rows.append([name, _three_digits(ours["milliseconds"]) if ours else ""])
    for threads in sorted({race["threads"] for race in races}):
        headers += [f"{_NAMES.get(name, name)}, {threads}" for name in peers]
        column = [by_threads.get(threads, {"engines": {}}) for by_threads in models.values()]
        for row, race in zip(rows, column, strict=True):
            row += [_speed(race, name) for name in peers]
        means += [""] * (len(peers) - 1) + [f"**{times(mean_lead(column))}**"]
    return _table(headers, [*rows, means])


def _decoder_table(decoders):
    rows = []
    for title, engines in decoders.items():
        ours, theirs = engines["netweld"], engines["onnxruntime"]
        speeds = (times(theirs[key] / ours[key]) for key in ("token_seconds", "prompt_seconds"))
        rows.append([title, *speeds, *(f"{each['megabytes']:.0f}" for each in (ours, theirs))])
    return _table(["Decoder", "Tokens", "Prompt", "Peak MB", "ONNX Runtime's peak MB"], rows)


def _startup_table(startups):
    titles = list(dict.fromkeys(title for engines in startups.values() for title in engines))
    cell = "{seconds:.2f} s, {megabytes:.0f} MB".format_map
    rows = [
        [model, *(cell(engines[title]) if title in engines else "" for title in titles)]
        for model, engines in startups.items()
    ]
    return _table(["Model", *(_NAMES.get(title, title) for title in titles)], rows)


def _setting(results):
    machine = results["machine"]
    versions = {
        _NAMES.get(name, name): engine["version"]
        for race in results.get("races", {}).values()
        for name, engine in race["engines"].items()
    }
    software = "".join(f", {name} {version}" for name, version in versions.items())
    return (
        f"{machine['cpu']}, {machine['cores']} cores, {machine['system']}, "
        f"Python {machine['python']}{software}.\n"
        "Each ratio is netweld's speed over that peer's on so many threads; below 1x is a loss.\n"
        "Means are geometric, and ms is netweld's time on one thread."
    )


def markdown(results):
    parts = [_setting(results)]
    for title, models in grouped(results).items():
        parts += [f"### {title}", _race_table(models)]
    if "decoders" in results:
        parts += ["### Decoders, over ONNX Runtime", _decoder_table(results["decoders"])]
    for section, (heading, *headers) in _RATIOS.items():
        if section in results:
            rows = [[title, times(ratio)] for title, ratio in results[section].items()]
            parts += [f"### {heading}", _table(headers, rows)]
    if simulated := results.get("cores"):
        counts = [f"{count} cores" for count in next(iter(simulated.values()))]
        rows = [[name, *(f"{x:.0%}" for x in each.values())] for name, each in simulated.items()]
        parts += ["### Efficiency on more cores, simulated", _table(["Model", *counts], rows)]
    if startups := results.get("startup"):
        parts += ["### From a new process to the first result", _startup_table(startups)]
    return "\n\n".join(parts)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--page", type=Path, help="a Markdown file whose results are replaced")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()

    results = json.loads(arguments.results.read_text())
    if arguments.chart:
        models = next(iter(grouped(results).values()))
        arguments.chart.write_text(draw_chart(models, results["machine"]["cpu"]))
    if arguments.page is None:
        print(markdown(results))
        return
    section = f"{START}\n\n{markdown(results)}\n\n{END}"
    old = arguments.page.read_text() if arguments.page.exists() else ""
    new, found = re.subn(f"{START}.*{END}", lambda _: section, old, flags=re.DOTALL)
    arguments.page.write_text(new if found else f"{old}\n{section}\n")


if __name__ == "__main__":
    main()
