import numpy as np
import pytest

from tests.cases.building import PAD1, f32, i64
from tests.rewrite.checks import becomes, model_of, r, stays

AVERAGE, MAXIMUM = (f"y = {op}Pool <kernel_shape=[3,3]$> (t)" for op in ("Average", "Max"))


def padded(body, opset=19, outputs="y", **changes):
    constants = {"p": i64([0, 0, 1, 0, 0, 0, 2, 1]), "w": r(2, 2, 3, 3), **changes}
    return model_of("N,2,H,W", body.replace("$", ""), 4, outputs, opset=opset, ir=9, **constants)


@pytest.mark.parametrize(
    "model",
    [
        padded("t = Pad(x, p); y = Conv <pads=[1,2,0,0], strides=[2,1]> (t, w)"),
        padded('t = Pad(x, p, k); y = Conv <auto_pad="VALID"> (t, w)', k=f32(0)),
        padded('t = Pad(x, p, "", a); y = Conv(t, w)', p=i64([1, 0, 2, 3]), a=i64([-1, 2])),
        padded("t = Pad <pads=[0,0,1,0,0,0,2,1]> (x); y = Conv(t, w)", opset=9),
        padded("t = Pad(x, p); y = Conv(t, w)", p=0 * PAD1),
    ],
)
def test_zeros_fold_into_conv(model):
    becomes(model, "Conv")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (padded("t = Pad(x, p, k); y = Conv(t, w)", k=f32(1)), "zeros"),
        (padded('t = Pad <mode="edge"> (x, p); y = Conv(t, w)'), "zeros"),
        (padded("t = Pad(x, p); y = Conv(t, w)", p=-PAD1), "crops"),
        (padded("t = Pad(x, p); y = Conv(t, w)", p=i64([1] + [0] * 7)), "batch"),
        (padded('t = Pad(x, p); y = Conv <auto_pad="SAME_UPPER"> (t, w)'), "auto_pad"),
        (
            padded(
                "s = Shape(x); q = Concat <axis=0> (s, s); n = Mul(q, p); t = Pad(x, n); "
                "y = Conv(t, w)"
            ),
            "not known",
        ),
    ],
)
def test_what_does_not_fold_into_conv(model, reason):
    stays(model, "fold_pad_into_conv", reason)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("t = Pad(x, p);" + AVERAGE, "AveragePool"),
        (
            "t = Pad(x, p);" + AVERAGE.replace("$", ", pads=[1,1,0,1], count_include_pad=1"),
            "AveragePool",
        ),
        ("t = Pad(x, p, k);" + MAXIMUM, "MaxPool"),
        ("a = Relu(x); t = Pad(a, p);" + MAXIMUM.replace("$", ", strides=[2,2]"), "Relu MaxPool"),
    ],
)
def test_padding_folds_into_pools(body, ops, opset):
    becomes(padded(body, opset, k=f32(-np.inf)), ops)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (padded("t = Pad(x, p);" + MAXIMUM), "maximum"),
        (padded("a = Relu(x); t = Pad(a, p, k);" + MAXIMUM, k=f32(1)), "maximum"),
        (padded("t = Pad(x, p, k);" + AVERAGE, k=f32(1)), "zeros"),
        (padded("t = Pad(x, p);" + AVERAGE, p=3 * PAD1), "wholly"),
        (padded("t = Pad(x, p);" + AVERAGE.replace("$", ", pads=[1,1,0,0]")), "own padding"),
        (padded("t = Pad(x, p);" + AVERAGE.replace("$", ", ceil_mode=1")), "ceil_mode"),
        (padded("t = Pad(x, p);" + AVERAGE.replace("$", ", dilations=[2,1]")), "dilation"),
        (
            padded(
                "a = Relu(x); t = Pad(a, p); v, y = MaxPool <kernel_shape=[3,3]> (t)",
                outputs="int64[#4] y",
            ),
            "indices",
        ),
    ],
)
def test_what_does_not_fold_into_pools(model, reason):
    stays(model, "fold_pad_into_pool", reason)
