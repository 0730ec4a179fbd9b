"""The report, opened in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from tests.cli.models import save_conv_model

ODD_NAMES = [
    "</script><script>document.title='run'</script>",
    '"><img src=x>',
    "[red]../x",
    "{{7}}",
]
LAYERS = 1700  # of three nodes each

# Filters, sorts and pages the list of rewrites as a reader would, and notes what is visible.
PROBE = """<script>
const list = document.querySelector("#rewrites .listing"), filter = list.querySelector("input");
const visible = () => [...list.querySelectorAll("tbody tr")].filter((row) => row.offsetParent);
const type = (text) => { filter.value = text; filter.dispatchEvent(new Event("input")); };
const seen = { title: document.title, images: document.images.length, first: visible().length };
seen.origins = visible().map((row) => row.cells[4].textContent).join();
seen.requests = performance.getEntriesByType("resource").length;
list.querySelector("button").click();
seen.more = visible().length;
type("scale_1234");
seen.found = visible().map((row) => row.cells[4].textContent.trim());
type("");
list.querySelector("th").click();
seen.top = visible()[0].cells[0].textContent;
document.body.dataset.seen = JSON.stringify(seen);
</script>"""


def long_model():
    nodes, weights, x = [], [], "x"
    for layer in range(LAYERS):
        name = ODD_NAMES[layer] if layer < len(ODD_NAMES) else f"scale_{layer}"
        nodes.append(helper.make_node("MatMul", [x, f"w{layer}"], [f"m{layer}"], f"mix_{layer}"))
        nodes.append(helper.make_node("Mul", [f"m{layer}", "half"], [f"s{layer}"], name))
        nodes.append(helper.make_node("Tanh", [f"s{layer}"], [x := f"{name}_out"]))
        weights.append(numpy_helper.from_array(np.full((2, 2), layer, np.float32), f"w{layer}"))
    weights.append(numpy_helper.from_array(np.float32(0.5), "half"))
    ends = [[helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", 2])] for n in ("x", x)]
    graph = helper.make_graph(nodes, "long", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def open_in_chromium(page, *flags):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    offline = ["background-networking", "component-update", "sync", "quic", "gpu"]
    command = [browser, "--headless", "--no-first-run", *(f"--disable-{x}" for x in offline)]
    command += [f"--user-data-dir={page.parent / 'profile'}", *flags]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    return subprocess.run(
        [*command, page.as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout


def test_thousands_of_nodes_stay_usable_and_their_names_stay_text(cli, tmp_path):
    model, page, picture = (tmp_path / name for name in ("long.onnx", "r.html", "r.png"))
    onnx.save(long_model(), model)
    assert cli("optimize", model, tmp_path / "out.onnx", "--no-check", "--report", page).code == 0
    page.write_text(page.read_text() + PROBE)

    document = open_in_chromium(
        page, "--dump-dom", f"--screenshot={picture}", "--window-size=900,900"
    )
    seen = json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', document)[1]))
    assert seen["title"] == "long.onnx · netweld optimize"
    assert (seen["images"], seen["requests"]) == (0, 0)
    assert all(name in seen["origins"] for name in ODD_NAMES)
    assert (seen["first"], seen["more"]) == (100, 400)
    assert seen["found"] == ["mix_1234, scale_1234"]
    assert int(seen["top"]) >= LAYERS
    bar_colour = (0x2F, 0x74, 0xC0)
    assert (np.asarray(Image.open(picture).convert("RGB")) == bar_colour).all(-1).sum() > 1000


def test_json_has_the_facts_of_the_page(cli, tmp_path):
    model, page = save_conv_model(tmp_path / "model.onnx"), tmp_path / "r.html"
    code, out, _ = cli("optimize", model, tmp_path / "out.onnx", "--json", "--report", page)
    facts = json.loads(out)
    assert code == 0
    assert facts["check"]["status"] == "passed"
    assert facts["ops"] == {
        "before": {"Conv": 1, "Mul": 1, "Relu": 1},
        "after": {"Conv": 1, "Relu": 1},
    }
    assert [rewrite["origins"] for rewrite in facts["rewrites"]] == [["features", "scaled"]]
    assert facts["shapes"]["tensors"][-1]["shape"] == "[batch, 8, height, width]"
    text = html.unescape(page.read_text())
    for fact in (facts["check"]["message"], "features, scaled", "[batch, 8, height, width]"):
        assert fact in text
