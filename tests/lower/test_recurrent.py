"""LSTM, GRU and RNN, with each of their options."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import netweld
from tests.cases.building import Data, build
from tests.codegen.guards import guarded
from tests.codegen.targets import FLOAT_ISAS
from tests.oracle import assert_agrees, run_ort

r = Data("recurrent")
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(op, size, direction="forward", shape="T,N,5", rest="b", attributes="", **constants):
    ways, rows = 1 + (direction == "bidirectional"), GATES[op] * size
    if op == "GRU" and "linear" not in attributes:
        attributes += ", linear_before_reset=1"
    outputs = ["y", "h", "c"][: 2 + (op == "LSTM")]
    state = f", float[{ways},{shape.split(',')[1]},{size}] s" if "s" in rest else ""
    return build(
        f"(float[{shape}] x{state}) => ({', '.join(f'float[] {name}' for name in outputs)})",
        f'{", ".join(outputs)} = {op} <hidden_size={size}, direction="{direction}"{attributes}>'
        f" (x, w, u, {rest})",
        w=r(ways, rows, 5) / 2,
        u=r(ways, rows, size) / size**0.5,
        b=r(ways, 2 * rows) / 2,
        **constants,
    )


def numpy_ops(model, *all_feeds, **options):
    with guarded() as guards:
        session = netweld.compile(model, **options)
        for feeds in all_feeds:
            assert_agrees(guards.run(session, feeds), run_ort(model, feeds), 1e-5)
    return session.summary.numpy_ops


@pytest.mark.parametrize("isa", FLOAT_ISAS)
@pytest.mark.parametrize(
    ("op", "size", "direction"),
    [
        ("LSTM", 16, "forward"),
        ("LSTM", 19, "bidirectional"),
        ("GRU", 33, "bidirectional"),
        ("GRU", 3, "forward"),
        ("RNN", 17, "reverse"),
    ],
)
def test_any_length_and_batch(op, size, direction, isa):
    ways = 1 + (direction == "bidirectional")
    feeds = [{"x": r(t, n, 5), "s": r(ways, n, size)} for t, n in [(1, 1), (9, 3), (4, 7), (2, 9)]]
    model = layer(op, size, direction, rest="b, , s, s" if op == "LSTM" else "b, , s")
    assert not numpy_ops(model, *feeds, isa=isa)


@pytest.mark.parametrize("shape", ["T,N,5", "1,1,5", "6,5,5"])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTM", {"rest": "b, , , , p", "p": r(2, 3 * 19)}),
        ("GRU", {"attributes": ", linear_before_reset=0"}),
    ],
)
def test_peepholes_and_a_reset_before_the_product(op, options, shape):
    x = r(1, 1, 5) if shape == "1,1,5" else r(6, 5, 5)
    assert not numpy_ops(layer(op, 19, "bidirectional", shape, **options), {"x": x})


@pytest.mark.parametrize(("steps", "batch"), [(1, 1), (6, 1), (1, 5), (7, 6)])
def test_fixed_sizes_with_full_lengths(steps, batch):
    lengths = np.full(batch, steps, np.int32)
    model = layer("LSTM", 20, "bidirectional", f"{steps},{batch},5", "b, n", n=lengths)
    assert not numpy_ops(model, {"x": r(steps, batch, 5)})


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", "clip=0.3, input_forget=1"),
        (
            "LSTM",
            'activations=["HardSigmoid", "Elu", "Softsign", "Sigmoid", "ScaledTanh", "Affine"],'
            " activation_alpha=[0.3, 0.9, 0.7, 0.5], activation_beta=[0.4, 1.2, 0.1]",
        ),
        (
            "GRU",
            'linear_before_reset=0, clip=2.0, activations=["Sigmoid", "Softplus", "Sigmoid",'
            ' "LeakyRelu"], activation_alpha=[0.1]',
        ),
        ("RNN", 'activations=["Relu", "Tanh"]'),
    ],
)
def test_other_activations_on_sequences_of_unequal_length(op, attributes):
    model = layer(op, 11, "bidirectional", rest="b, n, s", attributes=f", {attributes}")
    model.graph.input.append(helper.make_tensor_value_info("n", TensorProto.INT32, ["N"]))
    feeds = [
        {"x": r(4, len(lengths), 5), "s": r(2, len(lengths), 11), "n": np.int32(lengths)}
        for lengths in ([4], [1, 4, 0, 3, 2])
    ]
    assert not numpy_ops(model, *feeds)
    for wrong in (-1, 5):
        with pytest.raises(netweld.NetweldError, match="out of range"):
            netweld.compile(model).run(None, feeds[0] | {"n": np.int32([wrong])})
