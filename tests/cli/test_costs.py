import json

import onnx
import pytest

from netweld import formats
from netweld.pipeline.summary.costs import costs_of
from tests.cases.building import BN, Data, build

r = Data("costs")
IMAGE = "(float[n,4,5,5] x) => (float[#4] y)"


@pytest.mark.parametrize(
    ("signature", "body", "weights", "flops"),
    [
        (IMAGE, "y = Conv<group=2>(x, w)", {"w": r(6, 2, 3, 3)}, 2 * 6 * 9 * 18),
        (IMAGE, "y = ConvTranspose(x, w)", {"w": r(4, 3, 2, 2)}, 2 * 100 * 12),
        (IMAGE, "t = Transpose(x); y = Relu(t)", {}, 100),
        (IMAGE, "y = MatMul(x, w)", {"w": r(5, 7)}, 2 * 100 * 7),
        (IMAGE, 'y = Einsum<equation="...i,ij->...j">(x, w)', {"w": r(5, 7)}, 2 * 100 * 7),
        ("(float[3,2] x) => (float[#2] y)", "y = Gemm<transA=1>(x, w)", {"w": r(3, 7)}, 2 * 42),
        ("(float[n,3,h,w] x) => (float[#4] y)", "y = GlobalMaxPool(x)", {}, 3 * 224 * 224),
    ],
)
def test_flops(signature, body, weights, flops):
    costs = costs_of(formats.load(build(signature, body, **weights)))
    assert (costs.flops, costs.is_complete) == (flops, True)
    assert costs.parameters == sum(w.size for w in weights.values())


def test_a_size_that_depends_on_data_makes_a_lower_bound():
    model = build("(float[9] x) => (float[#1] y)", "c = Less(x, x); t = Compress(x, c); y = Neg(t)")
    assert not costs_of(formats.load(model)).is_complete


def test_optimize_tells_the_costs_before_and_after(cli, tmp_path):
    body = f"t = Conv(x, w); y = {BN}(t, s, o, m, v)"
    source, result, page = tmp_path / "m.onnx", tmp_path / "out.onnx", tmp_path / "r.html"
    onnx.save(build(IMAGE, body, w=r(80, 4, 1, 1), **r.bn(80)), source)
    flags = "--no-check", "--save-as-external-data", "--annotate"
    lines = cli("optimize", source, result, *flags).out.splitlines()
    assert ["Parameters", "640", "400"] in map(str.split, lines)
    assert ["FLOPs", "18.00", "k", "16.00", "k"] in map(str.split, lines)
    assert lines[-1] == "The FLOPs are for x: 1x4x5x5."
    costs = json.loads(cli("optimize", source, result, *flags, "--json", "--report", page).out)[
        "costs"
    ]
    assert costs["before"]["file_bytes"] == source.stat().st_size
    assert costs["after"]["file_bytes"] == sum(f.stat().st_size for f in tmp_path.glob("out.*"))
    assert "18.00 k" in page.read_text()
    assert "float32 [n,4,5,5]" in cli("optimize", source, result, "--inspect").out


def test_the_report_names_what_has_no_kernel(cli, tmp_path):
    source, page = tmp_path / "m.onnx", tmp_path / "r.html"
    onnx.save(build("(float[3,3] x) => (float y)", "y = Det(x)"), source)
    out = cli("optimize", source, source, "--no-check", "--json", "--report", page).out
    obstacles = json.loads(out)["obstacles"]
    assert obstacles["numpy_ops"] == {"Det": 1} and "Det" in obstacles["export"]
    assert "would run in NumPy: Det." in page.read_text()


def test_a_profile_leads_with_totals_and_fits_the_terminal(cli, tmp_path, monkeypatch):
    name, source = "convolution_" * 12, tmp_path / "m.onnx"
    body = f"{name} = Conv<pads=[1,1,1,1]>(x, w); y = Relu({name})"
    onnx.save(build("(float[1,3,64,64] x) => (float[#4] y)", body, w=r(8, 3, 3, 3)), source)
    monkeypatch.setenv("COLUMNS", "70")
    flags = "--all-steps", "--against", "none", "--rounds", 1, "--no-check", "--no-winograd"
    profile = cli("bench", source, *flags).out.partition("One core's")[0]
    totals = [line.split() for line in profile.partition("\n\n")[0].splitlines()[2:]]
    assert profile.startswith("Totals by op") and "Every step" in profile
    assert {"Conv", "Pad"} <= {row[0] for row in totals}
    assert sum(float(row[-1].rstrip("%")) for row in totals) == pytest.approx(100, abs=0.5)
    assert max(map(len, profile.splitlines())) <= 70
