import re
from pathlib import Path

import numpy as np
import pytest

import netweld
from netweld.expand import EXPANSIONS
from tests.cases.building import Data, build, f32, i64
from tests.expand.harness import Fed, Node, check, model_of
from tests.oracle import assert_agrees, run_ort

r = Data("fused")
i32 = np.int32


def test_activations():
    x = Fed(3 * r(2, 3, 5), "n t")
    check(
        Node("Gelu", x),
        Node("BiasGelu", x, r(5)),
        Node("FastGelu", x),
        Node("FastGelu", x, r(5)),
        Node("QuickGelu", x),
        Node("QuickGelu", x, alpha=1.0),
        opset=11,
    )


def test_layers_with_an_activation():
    image, filters, rows = Fed(r(2, 3, 5, 5), "n _ h w"), r(4, 3, 3, 3), Fed(r(3, 4), "n")
    listed = {"Relu": None, "Tanh": None, "Sigmoid": None, "LeakyRelu": [0.3]}
    listed |= {"Clip": [-0.5, 2.0], "HardSigmoid": [0.3, 0.4]}
    named = {"Relu": {}, "Softsign": {}, "Softplus": {}, "Elu": {"activation_alpha": 0.5}}
    named["Selu"] = {"activation_alpha": 1.5, "activation_gamma": 1.1}
    for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus"):
        named[name] = {"activation_alpha": 0.3, "activation_beta": 0.4}
    check(
        *(
            Node("FusedConv", image, filters, activation=a, activation_params=p)
            for a, p in listed.items()
        ),
        Node(
            "FusedConv",
            image,
            filters,
            r(4),
            Fed(r(2, 4, 5, 5), "n _ h w"),
            activation="Relu",
            pads=[1] * 4,
        ),
        *(
            Node("FusedGemm", rows, r(5, 4), r(5), activation=a, transB=1, beta=0.5, **p)
            for a, p in named.items()
        ),
    )


def test_transposed_products():
    def x(*shape):
        return Fed(r(*shape))

    check(
        Node("FusedMatMul", x(2, 3, 4), x(2, 5, 4), transB=1, alpha=0.25),
        Node("FusedMatMul", x(2, 4, 3), r(4, 5), transA=1),
        Node("FusedMatMul", x(4), r(5, 4), transA=1, transB=1),
        Node("FusedMatMul", x(3, 2, 6, 4), x(2, 6, 4, 5), transBatchA=1),
        Node(
            "FusedMatMul", x(4, 2, 3), x(5, 2, 4), transA=1, transB=1, transBatchA=1, transBatchB=1
        ),
        Node("TransposeMatMul", x(4, 3), x(4, 5), transA=1, alpha=2.0),
    )


def test_norms_of_a_sum():
    x, skip, flat = Fed(r(2, 3, 8), "n t"), Fed(r(2, 3, 8), "n t"), Fed(r(3, 8), "t")
    check(
        Node("SkipLayerNormalization", x, skip, r(8)),
        Node("SkipLayerNormalization", x, flat, r(8), r(8), r(8), outputs="+--+", epsilon=0.1),
        Node("SkipLayerNormalization", x, Fed(r(1, 3, 8), "_ t"), r(8), None, r(8), outputs="++++"),
        Node("SkipSimplifiedLayerNormalization", flat, flat, r(8), outputs="+--+"),
        Node("SkipSimplifiedLayerNormalization", x, skip, r(8), r(8), outputs="++++", epsilon=0.1),
        Node("SimplifiedLayerNormalization", x, r(8), domain=""),
        Node(
            "SimplifiedLayerNormalization",
            Fed(r(2, 3, 8), "n"),
            r(3, 8),
            outputs="++",
            domain="",
            axis=1,
        ),
        Node("LayerNormalization", x, r(8), r(8), outputs="+++", domain="", epsilon=0.1),
        opset=14,
    )


def test_embeddings():
    tokens, segments = (Fed(i32(r.rng.integers(0, n, (2, 4))), "n t") for n in (9, 2))
    mask, tables = Fed(i32([[1, 1, 1, 1], [1, 1, 0, 0]]), "n t"), (r(9, 8), r(6, 8), r(2, 8))
    places, norm = Fed(i32([[5, 1, 0, 2]]), "_ t"), (r(8), r(8))
    stored = [np.uint8(128 + 30 * array) for array in (*tables, *norm)]
    scales, zeros = list(r.pos(5) / 30), list(np.uint8([120, 125, 130, 135, 140]))
    check(
        Node("EmbedLayerNormalization", tokens, segments, *tables, *norm, mask, outputs="+++"),
        Node(
            "EmbedLayerNormalization",
            tokens,
            None,
            *tables[:2],
            None,
            *norm,
            outputs="++",
            epsilon=0.1,
        ),
        Node(
            "EmbedLayerNormalization", tokens, segments, *tables, *norm, None, places, outputs="++"
        ),
        Node(
            "QEmbedLayerNormalization",
            tokens,
            segments,
            *stored,
            mask,
            *scales,
            *zeros,
            outputs="++",
        ),
        opset=11,
    )


def test_small_ops():
    x = Fed(r(2, 3, 4, 5), "n")
    check(
        Node("ExpandDims", x, i32(-2)),
        Node("GatherND", x, i32([[1, 2], [0, 0]])),
        Node("GridSample", x, Fed(r(2, 3, 3, 2), "n"), mode="bicubic", padding_mode="border"),
        Node("Pad", x, i64([[0, 0, 1, 0, 0, 0, 0, 2]]), f32([3])),
        Node("Trilu", x, i64(1), upper=0),
        Node("CDist", Fed(r(3, 4), "n"), r(5, 4), metric="sqeuclidean"),
        Node("CDist", Fed(r(3, 4), "n"), r(5, 4), metric="euclidean"),
        Node("Scaler", Fed(r(3, 2), "n"), domain="ai.onnx.ml", offset=[0.1, 2.0], scale=[2.0, 3.0]),
        Node("Scaler", Fed(i64([[1, 2]]), "n"), domain="ai.onnx.ml", offset=[0.5], scale=[2.0]),
    )
    check(Node("Range", Fed(i32([2])), i32(7)), native=False, open_sizes=True)


def test_a_refusal_lists_every_op_and_optimize_leaves_them():
    x = Fed(r(2, 2))
    nodes = [Node("Inverse", x), Node("Gelu", x, novel=1), Node("CDist", x, x, metric="cosine")]
    model, _ = model_of([*nodes, Node("Inverse", x), Node("QuickGelu", x)])
    with pytest.raises(netweld.NetweldError) as refusal:
        netweld.compile(model, threads=1)
    lines = sorted(str(refusal.value).splitlines())
    assert [line.split()[0] for line in lines] == ["CDist", "Gelu", "Inverse"]
    assert "metric 'cosine'" in lines[0] and "attribute 'novel'" in lines[1]
    assert len(netweld.optimize(model).to_proto().graph.node) == 5


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("SkipLayerNormalization", Fed(r(1, 2, 2)), r(2, 2)), "its input 'scale' is missing"),
        (
            Node("MultiHeadAttention", *[Fed(r(1, 2, 2))] * 3),
            "its attribute 'num_heads' is missing",
        ),
        (Node("BiasGelu", Fed(r(2, 2)), r(3)), "must be equal, but are 2 and 3"),
        (Node("QuickGelu", Fed(r(2, 2)), alpha="text"), "is malformed"),
    ],
)
def test_a_malformed_node_is_named(node, message):
    with pytest.raises(netweld.NetweldError, match=f"node 'n0'.*{message}"):
        netweld.compile(model_of([node])[0], threads=1)


def test_the_manual_names_every_expansion():
    page = (Path(__file__).parents[2] / "docs" / "expansions.md").read_text()
    assert {op_type for _, op_type in EXPANSIONS} <= set(re.findall(r"\w+", page))


def test_ops_in_a_branch_and_in_a_loop():
    gelu = "t = com.microsoft.BiasGelu(u, bias); g = com.microsoft.FusedMatMul <transB=1> (t, w)"
    branch = f"b () => (float[?,?] g) {{ u = Abs(x); {gelu} }}"
    other = "o () => (float[?,?] z) { z = com.microsoft.QuickGelu(x) }"
    trip = f"b (int64 i, bool c, float[?,3] u) => (bool k, float[?,3] g) {{ k = Not(c); {gelu} }}"
    model = build(
        "(float[N,3] x, bool on) => (float[?,?] y, float[?,?] last)",
        f"y = If(on) <then_branch={branch}, else_branch={other}>;"
        f"last = Loop(two, on, x) <body={trip}>",
        opset=11,
        domains=', "com.microsoft": 1',
        bias=r(3),
        w=r(3, 3),
        two=i64(2),
    )
    session = netweld.compile(model, threads=1)
    for on in (True, False):
        feeds = {"x": r(2, 3), "on": np.array(on)}
        assert_agrees(session.run(None, feeds), run_ort(model, feeds))
