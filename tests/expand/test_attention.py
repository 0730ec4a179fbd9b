import numpy as np
import pytest

from tests.cases.building import Data, f32, i64
from tests.expand.harness import Fed, Node, check

r = Data("attention")
i32 = np.int32
PADDED = Fed(i32([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]]), "n k")


def test_attention_with_its_projection():
    x, w, bias = Fed(r(2, 3, 6), "n t"), r(6, 24) / 2, r(24)
    past, scores = Fed(r(2, 2, 2, 2, 4), "_ n _ p"), Fed(r(1, 2, 3, 3), "_ _ t t")
    steps, stored = Fed(np.uint8(128 + 30 * x.array), "n t"), np.int8(30 * w)
    left_padded = Fed(i32([[0, 0, 1], [0, 1, 1]]), "n t")

    def attention(*rest, **options):
        return Node("Attention", x, w, bias, *rest, num_heads=2, **options)

    check(
        attention(),
        attention(Fed(i32([3, 1]), "n"), scale=0.3),
        attention(Fed(i32([3, 2, 1, 0]), "m"), None, scores),
        attention(Fed(i32([2, 1]), "m")),
        attention(Fed(i32([[1, 1, 0], [0, 0, 0]]), "n t"), mask_filter_value=-3.0),
        attention(Fed(i32([[1, 1, 0], [0, 0, 0]]), "n t"), mask_filter_value=-3.4e38),
        attention(Fed(i32(r(2, 3, 3) > -0.5), "n t t"), mask_filter_value=-2.0, unidirectional=1),
        attention(PADDED, past, outputs="++", unidirectional=1),
        attention(outputs="++", unidirectional=1),
        attention(Fed(i32([[1], [0]]), "n")),
        attention(left_padded, unidirectional=1, mask_filter_value=float(np.finfo("f4").min)),
        attention(qkv_hidden_sizes=[6, 6, 12]),
        Node(
            "QAttention",
            steps,
            stored,
            bias,
            f32(0.03),
            f32(0.03),
            None,
            np.uint8(128),
            num_heads=2,
        ),
        Node(
            "QAttention",
            *(steps, stored, bias, Fed(f32(0.03)), r.pos(24) / 30, PADDED),
            *(Fed(np.uint8(120)), np.zeros(24, np.int8), past),
            outputs="++",
            num_heads=2,
            unidirectional=1,
        ),
        opset=12,
    )


def test_multi_head_attention():
    q, own = Fed(r(2, 3, 8), "n t"), [Fed(r(2, 3, 8), "n t") for _ in range(2)]
    other = Fed(r(2, 5, 8), "n k"), Fed(r(2, 5, 12), "n k")
    past, cached = (
        [Fed(r(2, 2, n, 4), f"n _ {name}") for _ in "kv"] for n, name in ((2, "p"), (5, "k"))
    )
    scores = Fed(r(2, 1, 3, 5), "n _ t k")

    def attention(*rest, **options):
        return Node("MultiHeadAttention", q, *rest, num_heads=2, **options)

    check(
        attention(*other, r(28), PADDED, scores, scale=0.7),
        attention(*other, None, Fed(i32([5, 2]), "n")),
        attention(*other, None, Fed(i32(r(2, 3, 5) > 0), "n t k"), mask_filter_value=-2.0),
        attention(*other, unidirectional=1),
        attention(*own, r(24), outputs="+++", unidirectional=1),
        attention(*own, r(24), PADDED, scores, *past, outputs="+++", unidirectional=1),
        attention(*own, None, None, None, *past, outputs="++++"),
        attention(*cached, r(24), PADDED),
        attention(*cached, unidirectional=1),
        attention(*cached, outputs="+--+"),
    )


def test_rotary_embedding():
    flat, apart = Fed(r(2, 3, 16), "n t"), Fed(r(2, 2, 3, 8), "n _ t")
    each, first = Fed(i64([[0, 1, 2], [5, 3, 4]]), "n t"), Fed(i64([2]))
    whole, part = (r(7, 4), r(7, 4)), (r(7, 2), r(7, 2))
    check(
        Node("RotaryEmbedding", flat, each, *whole),
        Node("RotaryEmbedding", flat, first, *whole, interleaved=1, scale=2.0),
        Node("RotaryEmbedding", apart, first, *whole),
        Node("RotaryEmbedding", flat, each, *part, num_heads=2, rotary_embedding_dim=4),
        Node(
            "RotaryEmbedding",
            apart,
            each,
            *part,
            num_heads=2,
            rotary_embedding_dim=4,
            interleaved=1,
        ),
    )


# New tokens, rows of the past, each sample's length after the step, and the total length.
STEPS = {
    "prompt without a past": (3, None, [3], 3),
    "padded prompts": (4, 0, [4, 2], 4),
    "prompt into a buffer": (3, 6, [3, 1], 3),
    "next tokens of unequal samples": (1, 4, [5, 3], 5),
    "next tokens in a buffer": (1, 7, [4, 2], 4),
    "further prompt": (2, 3, [5], 5),
}


@pytest.mark.parametrize(("count", "rows", "lengths", "total"), STEPS.values(), ids=STEPS)
def test_group_query_attention(count, rows, lengths, total):
    batch = len(lengths)
    apart = [Fed(r(batch, count, heads * 32), "n t") for heads in (4, 2, 2)]
    packed = [Fed(r(batch, count, 8 * 32), "n t"), None, None]
    past = [None if rows is None else Fed(r(batch, 2, rows, 32), "n _ p d") for _ in "kv"]
    places = Fed(r.rng.integers(0, 5, (batch, count)), "n t")
    scores = Fed(r(1, 4, count, total), "_ _ t")

    def attention(inputs, *rest, **options):
        sizes = Fed(i32(lengths) - 1, "n"), i32(total)
        heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": "+++"}
        return Node("GroupQueryAttention", *inputs, *past, *sizes, *rest, **heads, **options)

    check(
        attention(packed, r(9, 16), r(9, 16), do_rotary=1, scale=0.1),
        attention(apart, r(9, 8), r(9, 8), places, do_rotary=1, rotary_interleaved=1, causal=0),
        attention(apart, None, None, None, scores, local_window_size=2),
        attention(packed, None, None, None, None, r(4), local_window_size=3),
        attention(apart, smooth_softmax=1, softcap=1.5),
        native=False,
    )


def test_a_layer_that_reads_the_cache_of_another():
    query, nothing = Fed(r(1, 2, 64), "n t"), Fed(r(1, 0, 32), "n")
    past = [Fed(r(1, 2, 6, 16), "n _ p") for _ in "kv"]
    inputs = query, nothing, nothing, *past, Fed(i32([4]), "n"), i32(5), r(9, 8), r(9, 8)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    check(Node("GroupQueryAttention", *inputs, outputs="+++", **options))
