"""What `netweld.optimize` keeps, its options, and its account of itself."""

import io
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import netweld
from netweld import formats
from netweld.pipeline.optimize import Options, optimize
from netweld.rewrite.engine import prepare
from netweld.rewrite.engine.storage import Storage
from tests.cases.building import f32, i64
from tests.oracle import assert_agrees, run_ort
from tests.rewrite.checks import becomes, model_of, r, verified


def scaled(inputs="N,3"):
    return model_of(inputs, "t = MatMul(x, w); y = Mul(t, k)", 2, w=r(3, 400), k=r(400))


def test_the_summary_counts_ops_and_rules():
    assert str(netweld.optimize(scaled())).splitlines() == [
        "Op      Before  After",
        "Mul          1      0",
        "MatMul       1      1",
        "Total        2      1",
        "",
        "Rule                    Applied",
        "fold_affine_into_layer        1",
    ]


def test_an_overridable_initializer_stays_until_it_is_frozen():
    model = scaled("float[N,3] x, float[400] k")
    assert "--freeze-initializers" in str(becomes(model, "MatMul Mul"))
    result = becomes(model, "MatMul", freeze_initializers=True, feeds=[{"x": r(2, 3)}])
    assert [value.name for value in result.to_proto().graph.input] == ["x"]
    assert "--freeze-initializers" not in str(result)


@pytest.mark.parametrize("skip", ["fold_affine_into_layer", ["fold_affine_into_layer"]])
def test_a_rule_can_be_skipped(skip):
    becomes(scaled(), "MatMul Mul", skip=skip)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["fold_constant"]}, "did you mean 'fold_constants'"),
        ({"fold_limit": -1}, "number of bytes"),
        ({"opset": 11}, "only be raised"),
        ({"opset": 999}, "newest"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(netweld.NetweldError, match=message):
        netweld.optimize(scaled(), **options)


def test_fixed_input_shapes_fold_shapes_and_reach_the_outputs():
    body = "s = Shape(x); p = Gather(s, k); y = Reshape(x, p)"
    model = model_of("N,L", body, 2, "float[L,N] y", k=i64([1, 0]))
    result = becomes(model, "Reshape", input_shapes={"x": [2, 3]}, feeds=[{"x": r(2, 3)}])
    assert result.model.graph.outputs[0].shape == [3, 2]


def test_stale_notes_go_and_true_ones_stay():
    model = model_of("N,3", "a = Tanh(x); b = Exp(a); y = Abs(b)", 2)
    for name, shape in (("a", [1, 3]), ("b", ["N", 3])):
        model.graph.value_info.append(helper.make_tensor_value_info(name, 1, shape))
    model.graph.output[0].ClearField("type")
    optimized = netweld.optimize(model).to_proto()
    onnx.checker.check_model(optimized, full_check=True)
    notes = {info.name: info for info in optimized.graph.value_info}
    assert notes["b"] == model.graph.value_info[1]
    assert not notes["a"].type.tensor_type.HasField("shape")


def test_a_fused_node_keeps_its_name_and_notes():
    model = scaled()
    node = model.graph.node[0]
    node.name, node.doc_string = "project", "the head"
    node.metadata_props.add(key="stack", value="model.py:7")
    (fused,) = netweld.optimize(model).to_proto().graph.node
    assert (fused.name, fused.doc_string) == ("project", "the head")
    assert fused.metadata_props == node.metadata_props


def test_sparse_initializers_stay_sparse():
    model = model_of(
        "N,3",
        "t = Transpose(s); a = MatMul(x, t); b = Mul(a, k); c = MatMul(b, s); y = Mul(c, k)",
        2,
        k=f32(2),
    )
    for name in ("s", "unused"):
        values, indices = numpy_helper.from_array(r(2), name), numpy_helper.from_array(i64([1, 7]))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4, 3]))
    optimized = netweld.optimize(model).to_proto()
    assert optimized.graph.sparse_initializer == model.graph.sparse_initializer
    feeds = {"x": r(2, 3)}
    assert_agrees(run_ort(optimized, feeds), run_ort(model, feeds))


def test_what_a_training_graph_mentions_stays():
    model = scaled()
    step = helper.make_node("ReduceSum", ["t"], ["new_k"])
    output = helper.make_tensor_value_info("new_k", TensorProto.FLOAT, None)
    algorithm = helper.make_graph([step], "step", [], [output])
    model.training_info.append(helper.make_training_info(algorithm, [("k", "new_k")], None, None))
    optimized = netweld.optimize(model).to_proto()
    for field in ("node", "input", "output", "initializer"):
        assert len(getattr(optimized.graph, field)) == len(getattr(model.graph, field))
    assert optimized.training_info == model.training_info


def test_folded_weights_spill_to_disk_past_a_quota(monkeypatch, tmp_path):
    monkeypatch.setattr(prepare, "Storage", lambda: Storage(heap_bytes=0, segment_bytes=8192))
    result = becomes(scaled(), "MatMul")
    (weight,) = result.model.graph.initializers.values()
    owner = weight.const_value.numpy()
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert type(owner.obj).__name__ == "mmap"
    result.save(tmp_path / "out.onnx")
    assert formats.to_proto(formats.load(tmp_path / "out.onnx")) == result.to_proto()


def test_a_graph_deeper_than_the_recursion_limit_reports_progress():
    depth, seen = sys.getrecursionlimit() + 100, []
    body = ";".join(f"t{i + 1} = Add(t{i}, k)" for i in range(depth))
    model = model_of("float[N] t0", body, 1, f"t{depth}", k=f32(0.25))
    result = optimize(model, Options(), progress=lambda done, total: seen.append(done / total))
    assert result.ops_after.total() == 1
    assert len(result.applied[depth - 2].origins) == depth
    assert seen == sorted(seen) and 0 < seen[0] < seen[-1] <= 1


UPGRADES = {
    "y = Slice <starts=[1], ends=[3], axes=[2]> (x)": 9,
    "y, i = TopK <k=2> (x)": 9,
    "y = Clip <max=0.5> (x)": 7,
    "y = Pad <pads=[0,0,1,0,0,0,0,2], value=2.0> (x)": 7,
    "t = Dropout <ratio=0.3> (x); y = Abs(t)": 7,
    "t = Unsqueeze <axes=[0,1]> (x); u = Abs(t); y = Squeeze <axes=[0,1]> (u)": 9,
    "t = ReduceSum <axes=[1]> (x); y = ReduceMax <axes=[2]> (t)": 11,
    "a, y = Split <axis=1, split=[1,3]> (x)": 11,
    "a, y = Split <axis=1> (x)": 11,
    "y = Softmax(x)": 11,
    "y = LogSoftmax <axis=3> (x)": 11,
    "y = BatchNormalization <spatial=1> (x, s, o, m, v)": 7,
    "y = Upsample <scales=[1.0,1.0,2.0,3.0]> (x)": 7,
    'y = Upsample <mode="linear"> (x, up)': 9,
    "y = Resize(x, up)": 10,
    "y = Resize(x, down)": 10,
    "y = Scatter <axis=1> (x, at, update)": 9,
    'y = GridSample <mode="bicubic"> (x, grid)': 16,
    "y = RoiAlign(x, box, image)": 10,
    "t = Slice(x, image, one, three); y = DFT(t)": 17,
}


@pytest.mark.parametrize(("body", "opset"), UPGRADES.items())
def test_upgrading_the_opset_keeps_the_answer(body, opset):
    constants = {"up": f32([1, 1, 1.5, 2]), "down": f32([1, 1, 0.6, 0.7]), **r.bn(4)}
    constants |= {"at": i64([[[[2]]]]), "update": r(1, 1, 1, 1), "grid": r(1, 2, 2, 2)}
    constants |= {"box": f32([[0, 1, 3, 4]]), "image": i64([0]), "one": i64([1]), "three": i64([3])}
    model = model_of("1,4,H,W", body, 4, opset=opset, ir=4, **constants)
    assert verified(model, opset=21).model.opset_imports[""] == 21


def test_an_op_that_cannot_be_upgraded_is_named():
    body = "y, a, b, c, d = BatchNormalization(x, s, o, m, v)"
    model = model_of("1,4,H,W", body, 4, opset=9, **r.bn(4))
    with pytest.raises(netweld.NetweldError, match="cannot upgrade BatchNormalization node 'y'"):
        netweld.optimize(model, opset=14)


def test_annotations_and_denotations_survive():
    model = scaled()
    model.graph.initializer[0].doc_string = "learned"
    model.graph.initializer.append(numpy_helper.from_array(f32(0.1), "step"))
    note = model.graph.quantization_annotation.add(tensor_name="y")
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="step")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    optimized = netweld.optimize(model, {"x": [2, 3]}).to_proto()
    assert list(optimized.graph.quantization_annotation) == [note]
    weights = optimized.graph.initializer
    assert [(w.name == "step", w.doc_string) for w in weights] == [(True, ""), (False, "learned")]
    for graph in (optimized.graph, netweld.infer_shapes(model).graph):
        for value in (*graph.input, *graph.output):
            assert value.type.tensor_type.shape.dim[0].denotation == "DATA_BATCH"


def test_the_result_shows_only_its_documented_members():
    members = [name for name in dir(netweld.optimize(scaled())) if not name.startswith("_")]
    assert members == ["save", "to_proto"]


def test_arguments_of_the_wrong_type_are_refused():
    with pytest.raises(netweld.NetweldError, match="no rule named '5'"):
        netweld.optimize(scaled(), skip=5)
    with pytest.raises(netweld.NetweldError, match="saved to a path, not to BytesIO"):
        netweld.optimize(scaled()).save(io.BytesIO())
