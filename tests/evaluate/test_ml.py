"""The ops of ai.onnx.ml."""

import itertools
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import netweld
from netweld.compat import InferenceSession
from netweld.errors import InputError, UnsupportedError
from tests.cases.building import build
from tests.evaluate import single
from tests.evaluate.single import case, f32, i64, normal, text
from tests.oracle import assert_agrees, ort_session

ML = {"domain": "ai.onnx.ml", "opset": 3}
X = normal(12, 3)
TIES = np.vstack([np.rint(2 * normal(40, 3)) / 2, f32([[np.nan, 0, np.nan], [0, np.nan, np.inf]])])
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
TESTS = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


def assert_like_ort(op, *inputs, **options):
    single.assert_like_ort(op, *inputs, tolerance=2e-4, **(ML | options))


def numbers(count, seed=0):
    return normal(count, seed=seed).tolist()


def forest(prefix, targets, lowest=-3):
    """Three trees of four leaves. `targets` lists, for each leaf, those that it votes for."""
    rng, lists = np.random.default_rng(0), defaultdict(list)
    for tree, node in np.ndindex(3, 7):
        entries = {
            "treeids": tree,
            "nodeids": node,
            "featureids": int(rng.integers(3)),
            "values": rng.integers(-1, 2) / 2,
            "modes": "LEAF" if node > 2 else f"BRANCH_{TESTS[(3 * tree + node) % 6]}",
            "truenodeids": 0 if node > 2 else 2 * node + 1,
            "falsenodeids": 0 if node > 2 else 2 * node + 2,
            "missing_value_tracks_true": int(rng.integers(2)),
        }
        for name, value in entries.items():
            lists[f"nodes_{name}"].append(value)
        for target in targets[node - 3] if node > 2 else ():
            vote = tree, node, target, rng.integers(lowest, 4) / 8
            for name, value in zip(("treeids", "nodeids", "ids", "weights"), vote, strict=True):
                lists[f"{prefix}_{name}"].append(value)
    return dict(lists)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_tree_regressor(transform, aggregate):
    options = {"post_transform": transform, "aggregate_function": aggregate}
    for count, targets in ((1, [[0]] * 4), (3, [[0, 1, 2], [1], [2], [0]])):
        trees = forest("target", targets) | {"n_targets": count, "base_values": [0.125] * count}
        for x in (TIES, TIES.astype(float), TIES[:0]):
            assert_like_ort("TreeEnsembleRegressor", x, **trees, **options)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("classes", "voted"), [(2, [0]), (2, [1]), (2, [0, 1]), (3, [0, 2])])
def test_tree_classifier(transform, classes, voted):
    labels = [
        {"classlabels_int64s": [7, 3, 5][:classes]},
        {"classlabels_strings": [*"cab"[:classes]]},
    ]
    for lowest, bases, named in itertools.product(
        (-3, 0), {0, 3} if classes == 3 else range(3), labels
    ):
        options = {"post_transform": transform, "base_values": [0.25, -0.125, 0.5][:bases] or None}
        trees = forest("class", [voted] * 4, lowest)
        assert_like_ort("TreeEnsembleClassifier", TIES, outputs=2, **trees, **named, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_ensemble(dtype):
    for aggregate, transform in np.ndindex(4, 4):
        assert_like_ort(
            "TreeEnsemble",
            TIES.astype(dtype),
            opset=5,
            aggregate_function=aggregate,
            post_transform=transform,
            n_targets=2,
            tree_roots=[0, 3],
            nodes_modes=from_array(np.uint8([aggregate, 2 + transform, 6, 6])),
            nodes_featureids=[0, 1, 2, 1],
            nodes_splits=from_array(dtype([0, 0.5, 0, 0])),
            nodes_truenodeids=[1, 0, 2, 4],
            nodes_trueleafs=[0, 1, 1, 1],
            nodes_falsenodeids=[2, 1, 3, 0],
            nodes_falseleafs=[0, 1, 1, 1],
            nodes_missing_value_tracks_true=[1, 0, 1, 0],
            membership_values=from_array(dtype([1, 3, np.nan, 2, 1, np.nan])),
            leaf_targetids=[0, 1, 0, 1, 0],
            leaf_weights=from_array(dtype([1, 2, 3, -1, 5]) / 8),
        )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    for rows, labels in ((1, [7, 3]), (2, [7, 3]), (3, [7, 3, 5])):
        options = {"coefficients": numbers(3 * rows), "post_transform": transform}
        assert_like_ort("LinearRegressor", X, targets=rows, intercepts=numbers(rows), **options)
        options |= {"classlabels_ints": labels, "outputs": 2}
        assert_like_ort("LinearClassifier", X, intercepts=numbers(rows), **options)
        if rows > 1:
            assert_like_ort("SVMClassifier", X, rho=[0.1], kernel_params=[0.0] * 3, **options)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_support_vectors(kernel, classes):
    counts, pairs = [2, 1, 3, 2][:classes], classes * (classes - 1) // 2
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.5, 1.0, 3.0],
        "support_vectors": numbers(3 * sum(counts)),
    }
    platt = {"prob_a": numbers(pairs, 1), "prob_b": numbers(pairs, 2)}
    for calibration, transform in itertools.product(({}, platt), TRANSFORMS[:3]):
        assert_like_ort(
            "SVMClassifier",
            X,
            outputs=2,
            classlabels_strings=[*"cabd"[:classes]],
            vectors_per_class=counts,
            coefficients=numbers((classes - 1) * sum(counts)),
            rho=numbers(pairs),
            post_transform=transform,
            **shared,
            **calibration,
        )
    shared |= {"n_supports": sum(counts), "coefficients": numbers(sum(counts)), "rho": [0.1]}
    assert_like_ort("SVMRegressor", X, one_class=classes % 2, **shared)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        *(case("Normalizer", x, norm=n) for n in ("MAX", "L1", "L2") for x in (X, 0 * X, X[0])),
        *(case("ArrayFeatureExtractor", x, i64([[2], [0]])) for x in (X, X[0], normal(2, 2, 3))),
        case("Binarizer", TIES[:40], threshold=0.5),
        case("Scaler", i64([[1, 2, 3]]), offset=numbers(3), scale=numbers(3, 1)),
        case("Imputer", TIES, imputed_value_floats=numbers(3), replaced_value_float=np.nan),
        case("Imputer", i64([[1, 0, 3]]), imputed_value_int64s=[9]),
        case("FeatureVectorizer", X, X, inputdimensions=[2, 5]),
        case("OneHotEncoder", f32([[1.5, 4, 9]]), cats_int64s=[4, 1]),
        case("OneHotEncoder", text(["", "b", "c"]), cats_strings=["b", ""]),
        *(
            case(
                "LabelEncoder",
                TIES,
                opset=opset,
                keys_floats=[0.5, np.nan, 0.5],
                values_int64s=[1, 2, 3],
            )
            for opset in (2, 4)
        ),
        case(
            "LabelEncoder",
            i64([1, 2]),
            opset=4,
            keys_tensor=from_array(i64([2])),
            values_tensor=from_array(np.array([0.1])),
            default_tensor=from_array(np.array([7.0])),
        ),
        case("LabelEncoder", i64([1, 5]), opset=1, classes_strings=["a", "b"]),
        case("CategoryMapper", text(["a", "z"]), cats_strings=["a", "a"], cats_int64s=[4, 5]),
    ],
)
def test_features(op, inputs, options):
    assert_like_ort(op, *inputs, **options)


def test_what_has_no_answer_is_refused():
    trees = forest("target", [[0]] * 4) | {"n_targets": 1}
    for changed, cause in (
        ({"nodes_truenodeids": [0] * 21}, "circle"),
        ({"nodes_truenodeids": [9] * 21}, "missing"),
        ({"target_ids": [1] * 12}, "out of range"),
        ({"post_transform": "SQUARE"}, "post_transform"),
    ):
        model, _ = single.single("TreeEnsembleRegressor", X, **ML, **(trees | changed))
        with pytest.raises(UnsupportedError, match=cause):
            netweld.compile(model, threads=1)
    with pytest.raises(InputError, match="3 features, not 1"):
        single.evaluate("TreeEnsembleRegressor", X[:, :1], **ML, **trees)
    binary = {"coefficients": numbers(3), "intercepts": [0.0], "classlabels_ints": [0, 1]}
    with pytest.raises(UnsupportedError, match="PROBIT"):
        single.evaluate("LinearClassifier", X, outputs=2, post_transform="PROBIT", **ML, **binary)


def ml_model(signature, body, **options):
    return build(signature, body, domains=', "ai.onnx.ml": 1', **options)


@pytest.mark.parametrize(
    ("key", "labels"), [("int64", "int64s = [5, -1, 2]"), ("string", 'strings = ["b", "c", "a"]')]
)
def test_zip_map(key, labels, cli, tmp_path, monkeypatch):
    model = ml_model(
        f"(float[n, 3] x) => (seq(map({key}, float)) y)",
        f"p = Softmax(x); q = Identity(p); y = ai.onnx.ml.ZipMap<classlabels_{labels}>(q)",
    )
    oracle, session = ort_session(model), InferenceSession(model.SerializeToString())
    (expected,), (actual,) = (each.run(None, {"x": X}) for each in (oracle, session))
    assert session.get_outputs()[0].type == oracle.get_outputs()[0].type
    assert list(map(list, actual)) == list(map(list, expected))
    assert actual == [pytest.approx(row, rel=1e-5) for row in expected]

    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx")
    np.save("x.npy", X)
    assert cli("run", "model.onnx", "--input", "x.npy", "-o", "y.npz").code == 0
    with np.load("y.npz") as saved:
        for label in expected[0]:
            assert_agrees(saved[f"y.{label}"], f32([row[label] for row in expected]))
    if key == "string":
        assert "Check passed" in cli("optimize", "model.onnx", "out.onnx").err


@pytest.mark.parametrize(
    ("signature", "body", "given"),
    [
        (
            "(map(string, float) x) => (float[1, 3] y)",
            'y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "c", "b"]>(x)',
            {"b": 0.1, "z": 2.0, "a": 3.0},
        ),
        (
            "(map(int64, float) x) => (int64[1, 5] y)",
            'y = ai.onnx.ml.CastMap<cast_to = "TO_INT64", map_form = "SPARSE", max_map = 5>(x)',
            {3: 1.5, 1: 2.0, 9: -3.7},
        ),
        (
            "(string[3] x) => (float[3, 2] y)",
            'y = ai.onnx.ml.OneHotEncoder<cats_strings = ["a", "nan"]>(x)',
            text(["a", np.nan, 1]),
        ),
    ],
)
def test_feeds_of_python_objects(signature, body, given):
    model = ml_model(signature, body)
    oracle, session = ort_session(model), netweld.compile(model, threads=1)
    assert session.get_inputs()[0].type == oracle.get_inputs()[0].type
    assert_agrees(session.run(None, {"x": given}), oracle.run(None, {"x": given}), 0)


def test_a_map_gives_its_declared_type():
    body = 'y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a"]>(x)'
    session = netweld.compile(ml_model("(map(string, double) x) => (double[1, 1] y)", body))
    assert_agrees(session.run(None, {"x": {"a": 0.1}}), [np.array([[0.1]])], 0)


def test_a_function_may_import_an_older_opset():
    function = '<domain: "ai.onnx.ml", opset_import: ["": 15]> Twice (a) => (b) { b = Add(a, a) }'
    model = ml_model(
        "(float[12, 3] x) => (float[12, 3] y)", "y = ai.onnx.ml.Twice(x)", functions=function
    )
    assert_agrees(netweld.compile(model, threads=1).run(None, {"x": X}), [2 * X])
    model.functions[0].opset_import[0].version = 6  # where Add did not broadcast
    with pytest.raises(netweld.NetweldError):
        netweld.compile(model, threads=1)
