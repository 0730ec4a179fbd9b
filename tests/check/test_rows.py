"""Detections are compared as sets of rows."""

import numpy as np
import pytest

from netweld import formats
from netweld.check.comparison import Comparison
from netweld.check.outputs import measure, rows
from netweld.check.outputs.selections import find_selections
from tests.cases.building import Data, build, f32, i64

r = Data("rows")
SCORES = f32([0.9, 0.8, 0.800001, 0.5, 0.4, 0.3, 0.3000001, 0.3000002])
SCORES[::-1].sort()
BOXES, LABELS = r(8, 4), i64(np.arange(8) % 3)


def detections(*order):
    return [array[list(order)] for array in (BOXES, SCORES, LABELS)]


def agree(actual, expected, axis=0):
    pair = rows.aligned(actual, expected, dict.fromkeys(range(3), axis), 1e-4)
    return measure.error(*pair) <= 1e-4


EXPECTED = detections(0, 1, 2, 3, 4, 5)


@pytest.mark.parametrize(
    ("order", "agrees"),
    [
        ((0, 2, 1, 3, 4, 5), True),
        ((0, 1, 2, 3, 4, 6), True),
        ((0, 1, 2, 3, 4, 5, 7), True),
        ((0, 1, 1, 3, 4, 5), False),
        ((0, 1, 2, 4, 5, 6), False),
        ((0, 1, 2, 3), False),
        ((), False),
    ],
)
def test_rows_may_move_and_only_ties_at_the_cut_may_differ(order, agrees):
    assert agree(detections(*order), EXPECTED) == agrees


def test_a_box_keeps_its_label_and_its_sample():
    boxes, scores, labels = detections(0, 2, 1, 3, 4, 5)
    assert not agree([boxes, scores, EXPECTED[2]], EXPECTED)
    assert not agree([boxes * f32(1.001), scores, labels], EXPECTED)
    batch = [array.reshape(2, 3, *array.shape[1:]) for array in EXPECTED]
    assert agree([array[:, ::-1] for array in batch], batch, axis=1)
    assert not agree([array[::-1] for array in batch], batch, axis=1)


def head(scores="s"):
    return build(
        "(float[1,50] s, float[50,4] b) => (float[] boxes, float[] top, float[] other)",
        f"""n = Neg(s); top, i = TopK({scores}, k); boxes = Gather(b, i); other = Abs(b)""",
        k=i64([7]),
    )


def test_the_outputs_after_a_selection_and_their_axes():
    assert find_selections(formats.load(head())).axes == {0: 1, 1: 1}
    model = build(
        "(float[1,50,4] b, float[1,2,50] s) => (int64[] y)",
        "y = NonMaxSuppression(b, s, k)",
        k=i64(9),
    )
    assert find_selections(formats.load(model)).axes == {0: 0}


def test_the_check_takes_rows_in_any_order_and_says_so():
    backwards = build(
        "(float[1,50] s, float[50,4] b) => (float[] boxes, float[] top, float[] other)",
        """t, j = TopK(s, k); top = Gather <axis=1> (t, back); i = Gather <axis=1> (j, back)
           boxes = Gather(b, i); other = Abs(b)""",
        k=i64([7]),
        back=i64(np.arange(7)[::-1]),
    )
    with Comparison(formats.load(head())) as comparison:
        verdict = comparison.judge(formats.load(backwards))
        assert verdict.status == "passed"
        assert "rows after TopK are compared as sets" in verdict.message
        assert comparison.judge(formats.load(head("n"))).status == "failed"
