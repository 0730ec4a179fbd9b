import itertools

import numpy as np
import onnx
import pytest

from tests.cli.models import save_model

A = np.array([[1, -2, 3]], np.float32)
B = np.array([[10, 20, 30]], np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("one.onnx", "(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    save_model(
        "two.onnx",
        "(float[n, 3] a, float[n, 3] b) => (float[n, 3] sum, float[n, 3] file)"
        "{ sum = Add(a, b) file = Sub(a, b) }",
    )
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", a=A, b=B)


@pytest.mark.parametrize(
    "flags",
    [
        ["--input", "a=a.npy", "--input", "b=b.npy"],
        ["--input", "both.npz"],
        ["--input", "a=both.npz", "--input", "b=b.npy"],
    ],
)
def test_saves_every_output_by_name(cli, flags):
    assert cli("run", "two.onnx", *flags, "-o", "out.npz").code == 0
    with np.load("out.npz") as saved:
        assert list(saved) == ["sum", "file"]
        np.testing.assert_array_equal(saved["sum"], A + B)
        np.testing.assert_array_equal(saved["file"], A - B)


@pytest.mark.parametrize("array", [A, A.astype(np.float64), A.astype(">f4"), np.asfortranarray(A)])
def test_an_array_as_people_save_it(cli, array):
    np.save("lr=0.1.npy", array)
    assert cli("run", "one.onnx", "--input", "lr=0.1.npy", "-o", "y.npy").code == 0
    np.testing.assert_array_equal(np.load("y.npy"), -A, strict=True)


def test_odd_names_stay_text(cli):
    model = onnx.load("one.onnx")
    model.graph.input[0].name = model.graph.node[0].input[0] = "in=put:0"
    model.graph.output[0].name = model.graph.node[0].output[0] = "../[red]\x1b"
    onnx.save(model, "odd.onnx")
    code, out, _ = cli("run", "odd.onnx", "--input", "in=put:0=a.npy", "-o", "out.npz")
    assert code == 0
    assert "../[red]\\x1b" in out
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["..%2F%5Bred%5D%1B"], -A)


def test_no_key_leads_out_of_the_folder(cli):
    keys = {
        "head/out:0": "head/out:0",
        "../x": "..%2Fx_",
        "..%2Fx": "..%2Fx",
        "/head/out": "%2Fhead%2Fout",
        "a\\..\\..\\x": "a%5C..%5C..%5Cx",
        "C:\\x": "C%3A%5Cx",
    }
    model = onnx.load("one.onnx")
    for previous, name in itertools.pairwise(["y", *keys]):
        model.graph.node.append(onnx.helper.make_node("Add", [previous, "y"], [name]))
        model.graph.output.add(name=name)
    onnx.save(model, "odd.onnx")
    code, _, err = cli("run", "odd.onnx", "--input", "a.npy", "-o", "out.npz")
    assert code == 0
    assert "'/head/out' is saved under the key '%2Fhead%2Fout'" in err
    with np.load("out.npz") as saved:
        assert list(saved) == ["y", *keys.values()]
        for times, key in enumerate(saved, 1):
            np.testing.assert_array_equal(saved[key], -A * times)


@pytest.mark.parametrize("command", ["run one.onnx --input a.npy -o", "bench one.onnx --report"])
def test_the_model_is_never_overwritten_by_a_result(cli, tmp_path, command):
    before = (tmp_path / "one.onnx").read_bytes()
    code, _, err = cli(*command.split(), tmp_path / "one.onnx")
    assert (code, "would overwrite the model" in err) == (2, True)
    assert (tmp_path / "one.onnx").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--input", "a=a.npy"], "'b'"),
        (["--input", "a.npy"], "say which of"),
        (["--input", "c=a.npy"], "no input 'c'"),
        (["--input", "a=a.npy", "--input", "both.npz"], "'a' twice"),
        (["--input", "a=missing.npy"], "cannot read missing.npy"),
        (["--input", "a=two.onnx"], "two.onnx is not a complete .npy"),
        (["--input", "a=cut.npy"], "cut.npy is not a complete .npy"),
        (["--input", "a=pickled.npy"], "pickled.npy is not a complete .npy"),
        (["--input", "a=whole.npy", "--input", "b=b.npy"], "int64"),
        (["--input", "a=huge.npy", "--input", "b=b.npy"], "float64"),
        (["--input", "both.npz", "-o", "out.npy"], "can hold one array, not 2"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_old_output(cli, tmp_path, flags, cause):
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-4])
    np.save("pickled.npy", np.array([{}]))
    np.save("whole.npy", A.astype(np.int64))
    np.save("huge.npy", np.full((1, 3), 1e300))
    (tmp_path / "out.npz").write_text("old")
    code, out, err = cli("run", "two.onnx", "-o", "out.npz", *flags)
    assert (code, out) == (1, "")
    assert cause in err
    assert (tmp_path / "out.npz").read_text() == "old"
