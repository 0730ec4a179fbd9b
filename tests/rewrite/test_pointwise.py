"""The compiler's rules that move a 1x1 Conv to where the map is small."""

import pytest

from netweld import formats
from netweld.rewrite import rewrite
from tests.cases.building import BN, f32, i64
from tests.oracle import assert_agrees, run_ort
from tests.rewrite.checks import model_of, r, rewritten

POOL = "kernel_shape=[2,2], strides=[2,2]"
PADDED = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"
TWICE = f32([1, 1, 2, 2])


def compiled_ops(body, outputs="y", shape="N,12,H,W", opset=19, **constants):
    """The ops that the compiler gets, once their answers are seen to be the original's."""
    constants = {"w": r(10, 12, 1, 1), "b": r(10), **constants}
    original = model_of(shape, body, 4, outputs, opset=opset, ir=9, **constants)
    model = formats.load(original)
    rewrite(model, for_compiler=True)
    for size in ((2, 12, 6, 7), (1, 12, 9, 8))[: 1 + ("H" in shape)]:
        feeds = {"x": r(*size)}
        assert_agrees(run_ort(formats.to_proto(model), feeds), run_ort(original, feeds), 1e-5)
    return [node.op_type for node in model.graph]


def pooled(pool=POOL, conv="group=1", **options):
    return compiled_ops(f"t = Conv <{conv}> (x, w, b); y = AveragePool <{pool}> (t)", **options)


def resized(resize='<mode="linear"> (x, "", k)', tail="y = Conv(t, w, b)", k=TWICE, **options):
    return compiled_ops(f"t = Resize {resize}; {tail}", k=k, **options)


@pytest.mark.parametrize("pool", [POOL, PADDED, f"{POOL}, ceil_mode=1"])
def test_the_pool_comes_first(pool):
    assert pooled(pool) == ["AveragePool", "Conv"]


@pytest.mark.parametrize(
    "options",
    [
        {"pool": f"{PADDED}, count_include_pad=1"},
        {"pool": f"{PADDED}, dilations=[2,2]"},
        {"pool": f'{POOL}, auto_pad="SAME_UPPER", count_include_pad=1'},
        {"pool": "kernel_shape=[2,2]"},
        {"pool": "kernel_shape=[4,4], strides=[2,2]"},
        {"conv": "strides=[2,1]"},
        {"conv": "pads=[1,0,0,0]"},
        {"conv": "group=2", "w": r(10, 6, 1, 1)},
        {"w": r(10, 12, 1, 3)},
        {"outputs": "y t"},
    ],
)
def test_the_pool_stays_behind(options):
    assert pooled(**options) == ["Conv", "AveragePool"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"resize": '(x, "", k)'},
        {"resize": "(x, k)", "opset": 10},
        {"resize": '<axes=[-1,2]> (x, "", "", k)', "k": i64([20, 11]), "shape": "2,12,6,7"},
        {"resize": '<mode="linear"> (x, "", "", k)', "k": i64([2, 12, 9, 9]), "shape": "2,12,6,7"},
        {"tail": f"u = Conv(t, w); y = {BN}(u, s, o, m, v)", **r.bn(10)},
    ],
)
def test_the_conv_comes_first(options):
    assert resized(**options) == ["Conv", "Resize"]


def test_computed_sizes_follow_the_channels():
    body = 's = Shape(x); n = Mul(s, k); t = Resize(x, "", "", n); y = Conv(t, w, b)'
    assert compiled_ops(body, k=i64(TWICE))[-2:] == ["Conv", "Resize"]


CROP = 'coordinate_transformation_mode="tf_crop_and_resize"'


@pytest.mark.parametrize(
    "options",
    [
        {"k": f32([1, 1, 2, 0.5])},
        {"k": f32([1, 1.05, 2, 2]), "resize": '(x, "", k)'},
        {"resize": '<mode="cubic"> (x, "", k)'},
        {"resize": f"<{CROP}> (x, roi, k)", "roi": f32([0, 0, -1, 0, 1, 1, 1, 1])},
        {"w": r(16, 12, 1, 1), "b": r(16)},
        {"w": r(10, 12, 3, 3)},
        {"outputs": "y t"},
    ],
)
def test_the_conv_stays_behind(options):
    assert resized(**options) == ["Resize", "Conv"]


def test_files_keep_their_order():
    model = model_of("1,4,8,8", f"t = Conv(x, w); y = AveragePool <{POOL}> (t)", 4, w=r(4, 4, 1, 1))
    assert not rewritten(model).applied
