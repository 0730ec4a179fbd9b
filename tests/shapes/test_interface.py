"""`netweld.infer_shapes` and `netweld shapes`."""

import numpy as np
import onnx
import pytest

import netweld
from netweld.errors import InputError
from netweld.shapes import parse_input_shape_flags
from tests.cases.building import build, f32
from tests.cases.traps import TRAPS
from tests.oracle import assert_agrees, run_ort


def doubling(first="n"):
    model = build("(float[n,w] x) => (float[7,stale] y)", "t = Relu(x); y = Concat <axis=0> (t, t)")
    dim = model.graph.input[0].type.tensor_type.shape.dim[0]
    setattr(dim, "dim_value" if isinstance(first, int) else "dim_param", first)
    return model


def notes(model):
    return {
        value.name: [
            getattr(dim, field) if (field := dim.WhichOneof("value")) else None
            for dim in value.type.tensor_type.shape.dim
        ]
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.output)
    }


def test_formulas_replace_stored_dims_in_a_copy():
    model = doubling()
    annotated = netweld.infer_shapes(model)
    assert notes(annotated) == {"x": ["n", "w"], "t": ["n", "w"], "y": ["2 * n", "w"]}
    assert model == doubling()
    assert netweld.infer_shapes(annotated) == annotated
    onnx.checker.check_model(annotated, full_check=True)


@pytest.mark.parametrize("name", ["Dynamic.0", "w + 1", "in", "max", "__import__('os')"])
def test_a_name_that_is_no_identifier_is_kept_but_never_used_in_a_formula(name):
    written = notes(netweld.infer_shapes(doubling(name)))
    assert (written["t"], written["y"]) == ([name, "w"], [None, "w"])


@pytest.mark.parametrize("marker", ["?", "", "-1", -1])
def test_markers_for_unknown_are_no_names(marker):
    assert notes(netweld.infer_shapes(doubling(marker)))["t"] == [None, "w"]


def test_a_formula_is_not_written_where_it_reads_as_another_dims_name():
    model = doubling()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "2 * n"
    assert notes(netweld.infer_shapes(model))["y"] == [None, "2 * n"]


@pytest.mark.parametrize("name", [name for name, trap in TRAPS.items() if trap.oracle == "ort"])
def test_annotated_traps_give_the_same_answers(name):
    model, feeds_list = TRAPS[name]()
    annotated = netweld.infer_shapes(model)
    assert_agrees(run_ort(annotated, feeds_list[-1]), run_ort(model, feeds_list[-1]), 0)


def test_input_shapes_fix_and_rename():
    assert notes(netweld.infer_shapes(doubling(), {"x": [np.int64(3), "cols"]}))["y"] == [6, "cols"]
    assert notes(netweld.infer_shapes(doubling(), {"x": [-1, 5]}))["y"] == ["2 * n", 5]


def test_a_fixed_name_is_fixed_in_every_input():
    model = build("(float[n] x, float[n] z) => (float[n] y)", "y = Add(x, z)")
    assert notes(netweld.infer_shapes(model, {"x": [3]})) == {"x": [3], "z": [3], "y": [3]}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"z": [1, 2]}, "no input 'z'.*'x'"),
        ({"x": [1]}, "rank 2"),
        ({"x": [1, -2]}, "-2"),
        ({"x": [1, 2.5]}, "2.5"),
        ({"x": "1,2"}, "must be a list"),
        ([1, 2], "must map"),
    ],
)
def test_bad_input_shapes(shapes, message):
    with pytest.raises(InputError, match=message):
        netweld.infer_shapes(doubling(), shapes)


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("x:1,3,224,224", {"x": [1, 3, 224, 224]}),
        ("x:1x3x224x224", {"x": [1, 3, 224, 224]}),
        ("x:Nx3xHxW", {"x": ["N", 3, "H", "W"]}),
        ("x:batch,3,max_len", {"x": ["batch", 3, "max_len"]}),
        ("x:max_len", {"x": ["max_len"]}),
        ("serving:input:0:1,3", {"serving:input:0": [1, 3]}),
        ("x:[1, -1]", {"x": [1, -1]}),
        ("x=(1,3)", {"x": [1, 3]}),
        ("1x3", {"": [1, 3]}),
        ("x:", {"x": []}),
    ],
)
def test_flag_spellings(flag, expected):
    assert parse_input_shape_flags([flag]) == expected


def test_the_command_shows_formulas_and_constraints_and_saves(cli, tmp_path):
    model = build(
        "(float[?,k] x) => (float[#1] y)",
        "t = Concat <axis=0> (x, x); y = MatMul(t, w)",
        w=f32([1, 2]),
    )
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "[red]\x1bt"
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    outcome = cli("shapes", path)
    assert outcome.code == 0
    for text in ("[2 * x_0, k]", "x_0 is axis 0 of 'x'", "k must be 2", "[red]\\x1bt"):
        assert text in outcome.out
    assert cli("shapes", path, "--input-shape", "rows,2", "-o", path).code == 0
    assert notes(onnx.load(path))["y"] == ["2 * rows"]


def test_the_command_refuses_and_writes_nothing(cli, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(build("(float[k] x) => (float y)", "y = MatMul(x, w)", w=f32([1, 2])), path)
    outcome = cli("shapes", path, "--input-shape", "x:3", "-o", tmp_path / "out.onnx")
    assert outcome.code == 1
    assert "MatMul node 'y'" in outcome.err and "3 and 2" in outcome.err
    assert cli("shapes", path, "-o", tmp_path / "out.tflite").code == 1
    assert cli("shapes", path, "--input-shape", "x:1.5").code == 2
    assert list(tmp_path.iterdir()) == [path]


def test_a_count_of_elements_is_not_asked_to_be_positive(cli, tmp_path):
    body = """s = Shape(x); d = Div(s, three); a = Sub(s, d); c = ConstantOfShape(a)
        y = Flatten <axis=0> (c)"""
    model = build("(float[h,w] x) => (float[#2] y)", body, three=np.int64(3))
    onnx.save(model, tmp_path / "m.onnx")
    assert "Constraints" not in cli("shapes", tmp_path / "m.onnx").out
