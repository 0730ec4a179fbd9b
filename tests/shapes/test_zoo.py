"""Coverage and soundness on real exports. `pytest -s` prints the shares."""

import onnx
import pytest

import netweld
from netweld import dims
from netweld.graph.query import graphs_within
from tests.shapes.checking import Inferred, tensor_recorder

LEAST_SHARES = {
    "resnet18_dyn": 0.99,
    "unet_dyn": 0.99,
    "shufflenet_v2_x1_0_dyn": 0.99,
    "shufflenet_v2_x1_0_dynamo": 0.99,
    "ppocr_v6_det": 0.99,
    "ppocr_v2_cls": 0.99,
    "minilm_l6": 0.99,
    "whisper_tiny_encoder": 0.99,
    "detr_resnet50_dyn": 0.99,
    "silero_vad": 0.99,
    "piper_ljspeech": 0.75,
}


def share_with_formulas(inferred, graphs):
    inputs = inferred.shapes.input_symbols
    nodes = [node for graph in graphs for node in graph if node.op_type != "Constant"]
    facts = [inferred.shapes.of(value) for node in nodes for value in node.outputs]
    shapes = [fact.shape for fact in facts if fact.items is None]
    return sum(
        shape is not None
        and all(dims.symbols(size) <= inputs and not dims.is_opaque(size) for size in shape)
        for shape in shapes
    ) / len(shapes)


@pytest.mark.parametrize("name", LEAST_SHARES)
def test_nearly_every_tensor_has_a_formula_and_none_is_wrong(zoo, name):
    model = onnx.load(zoo.path(name))
    proved, assumed = Inferred(model), Inferred(model, assume_equal=True)
    main, *branches = graphs_within(proved.model.graph)
    for graphs in filter(None, ([main], branches)):
        share = share_with_formulas(proved, graphs)
        print(f"{name}{' in branches' * (graphs is branches)}: {share:.1%}")
        assert share >= LEAST_SHARES[name]
    record = tensor_recorder(model)
    for feeds in zoo.feeds(name):
        arrays = record(feeds)
        assert proved.check(arrays) and assumed.check(arrays)


def test_the_last_feature_map_of_resnet(zoo):
    graph = netweld.infer_shapes(zoo.path("resnet18_dyn")).graph
    (pool,) = (node for node in graph.node if node.op_type == "GlobalAveragePool")
    (note,) = (value for value in graph.value_info if value.name == pool.input[0])
    assert note.type.tensor_type.shape.dim[2].dim_param == "(height + 31) // 32"


def test_the_constraint_of_unet(zoo, cli):
    assert "height must be a multiple of 8\n" in cli("shapes", zoo.path("unet_dyn")).out


def test_tflite_tensors_keep_their_names_and_layout(test_data, cli):
    from ai_edge_litert.interpreter import Interpreter

    path = min((test_data / "tflite").glob("mp_*.tflite"), key=lambda path: path.stat().st_size)
    table = cli("shapes", path).out.splitlines()
    for output in Interpreter(str(path)).get_output_details():
        (row,) = (row for row in table if row.startswith(f"{output['name']} "))
        assert str(output["shape"].tolist()[1:])[1:] in row
