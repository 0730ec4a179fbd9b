"""Paired sums and Strassen's products round like plain ones, at any size of rows and columns."""

import numpy as np
import pytest

import netweld
from netweld.rounding.weights import can_be_balanced
from netweld.runtime import host
from tests.cases.building import Data, build
from tests.codegen.targets import pairing_everywhere, strassen_everywhere
from tests.lower.scheduling import algorithms, rule_out_direct

r = Data("pairs")
ROWS, DEPTH, COLUMNS = 45, 544, 160
KINDS = ["MatMul", "Conv", "Strassen", "Winograd"]


def product(kind, rows, weights, *, is_balanced=True, has_adders=True, **options):
    """(rows, depth) times (depth, columns). For Winograd each row is a picture's every pixel."""
    if kind == "MatMul":
        text, x, w = "y = MatMul(x, w)", rows, weights
    elif kind != "Winograd":
        text, x, w = (
            "y = Conv(x, w)",
            rows.T.reshape(1, -1, 5, ROWS // 5),
            weights.T[..., None, None],
        )
    else:
        taps = np.float32([[1, 3, -2], [2, 5, 1], [-3, 2, 1]]) / 10
        x, w = np.tile(rows[..., None, None], (6, 6)), weights.T[..., None, None] * taps
        text = "y = Conv(x, w)"
    model = build(f"(float[{','.join(map(str, x.shape))}] x) => (float[] y)", text, w=w)
    name, forced = (
        ("strassen", strassen_everywhere) if kind == "Strassen" else ("pairs", pairing_everywhere)
    )
    with forced(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "_has_spare_adders", lambda: has_adders)
        if kind == "Winograd":
            rule_out_direct(patch)
        session, feeds = netweld.compile(model, 1, **options), {"x": x}
    used = " ".join(algorithms(session, feeds))
    assert (name in used) == is_balanced, used
    assert not is_balanced or ("winograd" in used) == (kind == "Winograd")
    (y,) = session.run(None, feeds)
    return y if kind == "MatMul" else y[..., 1, 1] if kind == "Winograd" else y.reshape(-1, ROWS).T


def spread(count, decades):
    return np.float32(10 ** r.rng.uniform(-decades, decades, count))


def assert_each_is_close(kind, rows, weights):
    """By the size of each result's own terms, so that a large one cannot hide a small one."""
    wide_rows, wide_weights = np.float64(rows), np.float64(weights)
    sizes = np.sqrt(wide_rows**2 @ wide_weights**2)
    errors = np.abs(product(kind, rows, weights) - wide_rows @ wide_weights)
    assert (errors <= sizes * (5e-5 if kind == "Winograd" else 1e-5)).all(), (errors / sizes).max()


@pytest.mark.parametrize("kind", KINDS)
def test_rows_and_columns_of_any_size(kind):
    rows = np.maximum(r(ROWS, DEPTH), 0) * spread(ROWS, 26)[:, None]
    weights = r(DEPTH, COLUMNS) * spread(COLUMNS, 6)
    rows[3], weights[:, ::3], weights[::3] = 0, 0, 0
    assert_each_is_close(kind, rows, weights)


@pytest.mark.parametrize("kind", KINDS)
def test_large_inputs_that_meet_small_weights(kind):
    sizes = spread(DEPTH, 4)
    assert_each_is_close(kind, r(ROWS, DEPTH) * sizes, r(DEPTH, COLUMNS) / sizes[:, None])


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_that_is_not_finite_spoils_no_other(kind):
    rows, weights = r(ROWS, DEPTH), r(DEPTH, COLUMNS)
    rows[1, 8], rows[6, 3] = np.nan, np.inf
    is_finite = np.isfinite(product(kind, rows, weights))
    assert not is_finite[[1, 6]].any()
    assert np.delete(is_finite, [1, 6], 0).all()


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_weight_that_is_not_finite_spoils_no_other_column(kind):
    rows, weights = r(ROWS, DEPTH), r(DEPTH, COLUMNS)
    weights[4, 9], weights[5, 20] = np.inf, np.nan
    found, expected = (
        np.delete(y, [9, 20], 1) for y in (product(kind, rows, weights), rows @ weights)
    )
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_whole_weights_keep_their_exact_sums(kind):
    rows, weights = np.rint(r(ROWS, DEPTH) * 50), np.rint(r(DEPTH, COLUMNS) * 9)
    np.testing.assert_array_equal(product(kind, rows, weights, is_balanced=False), rows @ weights)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_not_when_turned_off_and_no_pairs_without_spare_adders(kind):
    rows, weights = r(ROWS, DEPTH), r(DEPTH, COLUMNS)
    turned_off = product(kind, rows, weights, is_balanced=False, winograd=False)
    np.testing.assert_allclose(turned_off, rows @ weights, atol=2e-4)
    if kind != "Strassen":
        without = product(kind, rows, weights, is_balanced=False, has_adders=False)
        np.testing.assert_array_equal(without, turned_off)


@pytest.mark.parametrize(("depth", "columns"), [(DEPTH + 2, COLUMNS), (DEPTH, COLUMNS + 2)])
def test_strassen_needs_halves_of_whole_vectors(depth, columns):
    rows, weights = r(ROWS, depth), r(depth, columns)
    found = product("Strassen", rows, weights, is_balanced=False)
    np.testing.assert_allclose(found, rows @ weights, atol=2e-4)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("depth", [529, 530, 531, 1058])
def test_a_last_pair_may_be_whole_or_cut_short(kind, depth):
    assert_each_is_close(kind, r(ROWS, depth), r(depth, 136))


@pytest.mark.parametrize("kind", KINDS[:3])
def test_zeros_still_ignore_large_inputs(kind):
    rows, weights = r(ROWS, DEPTH), r(DEPTH, COLUMNS)
    rows[:, 272:] *= 1e6
    weights[272:, :80] = weights[:272, 80:] = 0
    found = product(kind, rows, weights, is_balanced=False)
    np.testing.assert_allclose(found[:, :80], rows[:, :272] @ weights[:272, :80], atol=2e-4)


@pytest.mark.parametrize(
    ("signature", "op", "shape"),
    [
        ("N,64,7,7", "Conv", (2, 64, 7, 7)),
        ("2,64,7,7", "Conv", (2, 64, 7, 7)),
        ("1,6,64", "MatMul", (1, 6, 64)),
    ],
)
def test_strassen_never_joins_two_samples(signature, op, shape):
    weights = r(64, 64, 1, 1) if op == "Conv" else r(64, 64)
    model = build(f"(float[{signature}] x) => (float[] y)", f"y = {op}(x, w)", w=weights)
    with strassen_everywhere():
        session = netweld.compile(model, 1)
    axis = 0 if op == "Conv" else 1
    x = np.repeat(r(*shape).take([0], axis), shape[axis], axis)
    (y,) = session.run(None, {"x": x})
    np.testing.assert_array_equal(y.take(0, axis), y.take(1, axis))


@pytest.mark.filterwarnings("error")
def test_infinite_weights_raise_no_warning():
    weights = r(8, 8, 3, 3)
    weights[:, :, [0, 2], [0, 2]] = np.inf
    assert can_be_balanced(weights, 0)


@pytest.mark.parametrize("forced", [pairing_everywhere, strassen_everywhere])
@pytest.mark.parametrize("lengths", [(50,), (1, 50), (50, 1)])
def test_not_along_a_signal(forced, lengths):
    x, weights = r(1, 64, *lengths), r(64, 64, *[1] * len(lengths))
    model = build(
        f"(float[{','.join(map(str, x.shape))}] x) => (float[] y)", "y = Conv(x, w)", w=weights
    )
    with forced():
        used = " ".join(algorithms(netweld.compile(model, 1), {"x": x}))
    assert "direct" in used and "pairs" not in used and "strassen" not in used
