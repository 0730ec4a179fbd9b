import json
import sys
from xml.etree import ElementTree

from benchmarks import publish
from benchmarks.results import record


def race(model, **milliseconds):
    ours = milliseconds["netweld"]
    engines = {
        name: {"version": "1", "milliseconds": ms, "netweld_speed": ms / ours, "agrees": True}
        for name, ms in milliseconds.items()
    }
    return {"model": model, "threads": 1, "engines": engines}


def test_table_and_chart_show_wins_losses_and_failures(tmp_path, monkeypatch):
    results, page, chart = (tmp_path / name for name in ("results.json", "page.md", "chart.svg"))
    for result in (
        race("resnet18", netweld=1, onnxruntime=8, openvino=9),
        race("unet", netweld=4, onnxruntime=6, openvino=2),
        {"model": "r3d_18", "threads": 1, "engines": {}, "failed": "no reason"},
    ):
        record(results, "races", result["model"], result)
    assert len(json.loads(results.read_text())["races"]) == 3
    page.write_text(f"before\n{publish.START}\nstale\n{publish.END}\nafter\n")

    monkeypatch.setattr(
        sys, "argv", ["publish", f"{results}", f"--page={page}", f"--chart={chart}"]
    )
    publish.main()

    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert "stale" not in lines
    assert "| resnet18 | 1 | 8.00x | 9.00x |" in lines
    assert "| unet | 4 | 1.50x | 0.50x |" in lines
    assert "| r3d_18 |  | failed | failed |" in lines
    assert "| **Mean over the faster peer** |  |  | **2.00x** |" in lines
    assert {"8.00x", "0.50x", "2.00x", "no result"} <= {
        *ElementTree.parse(chart).getroot().itertext()
    }


def test_start_ups_may_have_been_measured_with_different_engines():
    figures = {"seconds": 1.5, "megabytes": 20}
    startups = {"a": {"netweld": figures}, "b": {"checkout": figures}}
    assert publish._startup_table(startups).splitlines()[2:] == [
        "| a | 1.50 s, 20 MB |  |",
        "| b |  | 1.50 s, 20 MB |",
    ]
