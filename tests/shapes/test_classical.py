import pytest

import netweld
from tests.cases.building import Data, build
from tests.oracle import run_ort

STUMP = """nodes_treeids=[0], nodes_nodeids=[0], nodes_featureids=[0], nodes_modes=["LEAF"],
    nodes_values=[0.0], nodes_truenodeids=[0], nodes_falsenodeids=[0]"""
OPS = [
    "Imputer <imputed_value_floats=[1.0], replaced_value_float=0.0> (x)",
    'Normalizer <norm="L2"> (x)',
    "FeatureVectorizer <inputdimensions=[2,3]> (x, x)",
    "LinearRegressor <coefficients=[1.0,2.0,3.0,4.0,5.0,6.0], targets=3> (x)",
    "SVMRegressor <coefficients=[1.0,2.0], rho=[0.0], kernel_params=[0.0,0.0,0.0]> (x)",
    f"""TreeEnsembleRegressor <{STUMP}, n_targets=3, target_treeids=[0], target_nodeids=[0],
        target_ids=[1], target_weights=[1.0]> (x)""",
    f"""TreeEnsembleClassifier <{STUMP}, classlabels_int64s=[4,5,6], class_treeids=[0],
        class_nodeids=[0], class_ids=[1], class_weights=[1.0]> (x)""",
]


@pytest.mark.parametrize("op", OPS, ids=[op.split()[0] for op in OPS])
def test_shapes_go_on_after_the_op(op):
    results = "labels, t" if "Classifier" in op else "t"
    body = f"{results} = ai.onnx.ml.{op}; y = Relu(t)"
    model = build("(float[N,2] x) => (float[?,?] y)", body, domains=', "ai.onnx.ml": 1')
    (expected,) = run_ort(model, {"x": Data(op)(5, 2)})
    rows, columns = netweld.infer_shapes(model).graph.output[0].type.tensor_type.shape.dim
    assert (rows.dim_param, columns.dim_value) == ("N", expected.shape[1])
    assert len(expected) == 5
