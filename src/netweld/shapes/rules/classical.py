"""The ops of `ai.onnx.ml` for which ONNX infers no shape."""

import onnx_ir as ir

from netweld.dims import Size
from netweld.shapes.facts import Fact
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site

_FLOAT = ir.DataType.FLOAT


def _samples(site: Site) -> Size:
    """A vector is one sample."""
    shape = site.shape(min_rank=1)
    return shape[0] if len(shape) > 1 else 1


@rule("ai.onnx.ml.Imputer", "ai.onnx.ml.Normalizer")
def per_feature(site: Site) -> Fact:
    return site.tensor(site.fact().shape)


@rule("ai.onnx.ml.FeatureVectorizer")
def joined_features(site: Site) -> Fact:
    return site.tensor((_samples(site), sum(site.attribute("inputdimensions", ()))), dtype=_FLOAT)


@rule("ai.onnx.ml.LinearRegressor", "ai.onnx.ml.SVMRegressor", "ai.onnx.ml.TreeEnsembleRegressor")
def regressor(site: Site) -> Fact:
    targets = site.attribute("targets", site.attribute("n_targets", 1))
    return site.tensor((_samples(site), targets), dtype=_FLOAT)


@rule("ai.onnx.ml.SVMClassifier", "ai.onnx.ml.TreeEnsembleClassifier")
def classifier(site: Site) -> list[Fact]:
    """How many scores an SVM gives depends on its kind and on its post-transform."""
    texts = site.attribute("classlabels_strings")
    classes = len(texts or site.attribute("classlabels_int64s", ())) or None
    scores = None if site.node.op_type == "SVMClassifier" else classes
    labels = ir.DataType.STRING if texts else ir.DataType.INT64
    samples = _samples(site)
    return [site.tensor([samples], dtype=labels), site.tensor([samples, scores], dtype=_FLOAT)]
