"""ONNX files as people really have them load, and nothing is lost on the way out."""

import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import netweld
from netweld import formats
from netweld.formats.onnx import external
from tests.cases.building import Data, build
from tests.oracle import assert_agrees, run_ort

r = Data("round trip")
X = {"x": r(2, 32)}


def dense():
    body = "t = MatMul(x, w); u = Tanh(t); y = MatMul(u, v)"
    return build("(float[N,32] x) => (float[N,32] y)", body, w=r(32, 32), v=r(32, 32))


def round_trip(model):
    return formats.to_proto(formats.load(model))


def save_external(model, path, location="weights.bin"):
    path.parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location=location, size_threshold=0)
    return path


def test_a_clean_model_comes_back_equal(tmp_path):
    model = dense()
    helper.set_model_props(model, {"labels": "cat,dog"})
    model.doc_string, model.producer_name, model.model_version = "about", "maker", 3
    model.graph.node[1].doc_string = model.graph.initializer[0].doc_string = "note"
    model.graph.input[0].type.denotation = "TENSOR"
    model.training_info.add().initialization.name = "start"
    assert onnx.printer.to_text(round_trip(model)) == onnx.printer.to_text(model)
    back = round_trip(model)
    assert back.graph.initializer == model.graph.initializer
    assert back.graph.input == model.graph.input
    assert back.graph.node[1].doc_string == "note"
    assert back.training_info == model.training_info
    formats.save(formats.load(model), tmp_path / "streamed.onnx")
    assert (tmp_path / "streamed.onnx").read_bytes() == back.SerializeToString()


def test_the_argument_is_not_changed():
    model = dense()
    model.graph.node.reverse()
    before = model.SerializeToString()
    netweld.optimize(model).to_proto()
    assert model.SerializeToString() == before


def test_unsorted_nodes_are_sorted_with_what_their_branches_read():
    model = build(
        "(float[2] x, bool c) => (float[2] y)",
        """y = If(c) <then_branch = a () => (float[2] p) { p = Neg(q) q = Abs(t) },
                      else_branch = b () => (float[2] t) {}>
           t = Tanh(x)""",
    )
    back = round_trip(model)
    onnx.checker.check_model(back)
    x = r(2)
    assert_agrees(run_ort(back, {"x": x, "c": np.array(True)}), [-np.abs(np.tanh(x))])
    assert_agrees(run_ort(back, {"x": x, "c": np.array(False)}), [np.tanh(x)])


def test_a_stale_output_note_does_not_overwrite_an_input_or_a_weight():
    model = build("(float[N,3] x) => (float[1,3] x, float[9] k)", "", k=r(2))
    loaded = formats.load(model)
    assert str(loaded.graph.inputs[0].shape) == "[N,3]"
    assert loaded.graph.initializers["k"].shape == [2]


def test_ir3_weights_are_constants_and_are_listed_again():
    model = build(
        "(float[2] x, float[2] k) => (float[2] y)", "y = Add(x, k)", opset=8, ir=3, k=r(2)
    )
    assert [value.name for value in formats.load(model).graph.inputs] == ["x"]
    assert round_trip(model).graph.input == model.graph.input


def test_the_long_name_of_the_standard_domain():
    model = dense()
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert_agrees(run_ort(round_trip(model), X), run_ort(model, X))


@pytest.mark.parametrize("dtype", sorted(helper.get_all_tensor_dtypes()))
@pytest.mark.parametrize("raw", [False, True])
def test_every_element_type(dtype, raw, tmp_path):
    values = ["a", "é", "c"] if dtype == TensorProto.STRING else [1, 1, 1]
    tensor = helper.make_tensor("k", dtype, [3 * 1111], values * 1111)
    if raw:
        tensor = numpy_helper.from_array(numpy_helper.to_array(tensor), "k")
    model = build("(float[1] x) => (float[1] y)", "y = vendor.Op(x, k)", domains=', "vendor": 1')
    model.graph.initializer.append(tensor)
    formats.save(formats.load(save_external(model, tmp_path / "a.onnx")), tmp_path / "b.onnx")
    formats.save(formats.load(model), tmp_path / "c.onnx")
    assert (tmp_path / "c.onnx").read_bytes() == round_trip(model).SerializeToString()
    for back in (round_trip(model), onnx.load(tmp_path / "b.onnx")):
        (stored,) = back.graph.initializer
        assert stored.data_type == dtype
        assert numpy_helper.to_array(stored).tolist() == numpy_helper.to_array(tensor).tolist()


@pytest.mark.parametrize("indices", [[1, 40], [[0, 1], [1, 8]]])
@pytest.mark.parametrize("as_node", [False, True])
def test_sparse_tensors_stay_sparse(indices, as_node):
    values = numpy_helper.from_array(np.float32([2, 3]), "k")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 32])
    model = build("(float[2,32] x) => (float[2,32] y)", "t = Identity(x); y = Add(t, k)")
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["k"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    back = netweld.optimize(model).to_proto()
    kept = [*back.graph.sparse_initializer]
    kept += [found.sparse_tensor for node in back.graph.node for found in node.attribute]
    assert [(s.values.raw_data, s.indices.raw_data) for s in kept] == [
        (values.raw_data, sparse.indices.raw_data)
    ]
    assert not back.graph.initializer
    assert_agrees(run_ort(back, X), run_ort(model, X))


def test_map_outputs_keep_their_type():
    model = build(
        "(float[N,2] x) => (seq(map(int64, float[])) y)",
        "t = Identity(x); y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5]> (t)",
        domains=', "ai.onnx.ml": 1',
    )
    assert netweld.optimize(model).to_proto().graph.output == model.graph.output


def test_a_description_in_another_encoding_does_not_stop_the_model():
    model = dense()
    model.doc_string = "caf?"
    back = round_trip(model.SerializeToString().replace(b"caf?", b"caf\xe9"))
    assert back.doc_string == "caf\N{REPLACEMENT CHARACTER}"


@pytest.fixture
def maps_small_files(monkeypatch):
    monkeypatch.setattr(external, "_SMALLEST_MAPPED", 1)


def test_a_data_file_for_each_tensor_leaves_descriptors_to_spare(tmp_path, maps_small_files):
    count = 600
    body = "; ".join(f"t{n + 1} = Add(t{n}, w{n})" for n in range(count))
    weights = {f"w{n}": r(2) for n in range(count)}
    model = build(f"(float[2] t0) => (float[2] t{count})", body, **weights)
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **apart)
    before = len(list(Path("/dev/fd").iterdir()))
    loaded = formats.load(tmp_path / "m.onnx")
    assert len(list(Path("/dev/fd").iterdir())) - before < count / 2
    for name, array in weights.items():
        assert np.array_equal(loaded.graph.initializers[name].const_value.numpy(), array)


def test_external_weights_are_mapped_and_the_output_stands_alone(tmp_path, maps_small_files):
    model = dense()
    source = save_external(model, tmp_path / "in" / "m.onnx")
    loaded = formats.load(source)
    assert formats.source_files(loaded) == [source.with_name("weights.bin")]
    assert not loaded.graph.initializers["w"].const_value.numpy().flags.owndata
    formats.save(loaded, tmp_path / "OUT.ONNX")
    source.with_name("weights.bin").unlink()
    assert_agrees(run_ort(tmp_path / "OUT.ONNX", X), run_ort(model, X))


def test_saving_over_the_input_twice(tmp_path, maps_small_files):
    model = dense()
    path = save_external(model, tmp_path / "m.onnx", "m.onnx.data")
    path.chmod(0o640)
    for _ in range(2):
        netweld.optimize(path).save(path)
    assert_agrees(run_ort(path, X), run_ort(model, X))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_the_data_of_a_renamed_input_is_not_overwritten(tmp_path):
    model = dense()
    source = save_external(model, tmp_path / "m.onnx", "m.onnx.data").rename(tmp_path / "old.onnx")
    before = (tmp_path / "m.onnx.data").stat().st_ino
    netweld.optimize(source).save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_ino == before
    assert_agrees(run_ort(tmp_path / "m.onnx", X), run_ort(model, X))


def test_a_model_in_the_hugging_face_cache(tmp_path):
    model = dense()
    blob = save_external(model, tmp_path / "blobs" / "aaa", "model.onnx_data")
    blob.with_name("model.onnx_data").rename(blob.with_name("bbb"))
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/aaa")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/bbb")
    assert_agrees(run_ort(round_trip(snapshot / "model.onnx"), X), run_ort(model, X))


def test_a_model_too_large_for_one_file_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr("netweld.formats.onnx.write._LARGEST_EMBEDDED", 5000)
    model = dense()
    formats.save(formats.load(model), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    assert_agrees(run_ort(tmp_path / "m.onnx", X), run_ort(model, X))


def test_a_model_of_an_older_opset_loads_if_its_ops_never_changed():
    model = build("(float[2] x) => (float[2] y)", "y = Relu(x)", opset=6, ir=3)
    assert round_trip(model).graph.node[0].op_type == "Relu"
