"""Matrix products, Einsum and Attention."""

import re
from collections import Counter

from netweld.dims import Size
from netweld.shapes.facts import Fact, Shape
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site
from netweld.shapes.rules.elementwise import stretch_operand

_EINSUM_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@rule("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(site: Site) -> Fact:
    left = site.shape(0, min_rank=1)
    right = site.shape(3 if site.node.op_type == "QLinearMatMul" else 1, min_rank=1)
    site.unify(left[-1], right[-2] if len(right) > 1 else right[0], "the inner sizes")
    batch = site.broadcast_shapes([left[:-2], right[:-2]])
    return site.tensor((*batch, *left[-2:-1], *right[1:][-1:]))


@rule("Gemm")
def gemm(site: Site) -> Fact:
    left = site.shape(0, rank=2 if site.opset < 29 else None, min_rank=1)
    *rows, inner = (*left[:-2], *left[-2:][::-1]) if site.attribute("transA") else left
    depth, columns = site.shape(1, rank=2)[:: -1 if site.attribute("transB") else 1]
    site.unify(inner, depth, "the inner sizes")
    stretch_operand(site, 2, (*rows, columns))
    return site.tensor((*rows, columns))


@rule("Det")
def determinant(site: Site) -> Fact:
    shape = site.shape(min_rank=2)
    site.unify(shape[-2], shape[-1], "the last two sizes")
    return site.tensor(shape[:-2])


def _einsum_term(site: Site, text: str) -> tuple[str, bool, str]:
    found = _EINSUM_TERM.fullmatch(text) or site.fail(f"cannot read {text!r} in its equation")
    return found[1], bool(found[2]), found[3]


@rule("Einsum")
def einsum(site: Site) -> Fact:
    operands, arrow, output = site.attribute("equation", "").replace(" ", "").partition("->")
    terms = operands.split(",")
    site.check(len(terms) == len(site.inputs), f"its equation is for {len(terms)} inputs")
    sizes: dict[str, Size] = {}
    elided: Shape = ()
    for index, text in enumerate(terms):
        head, has_dots, tail = _einsum_term(site, text)
        count = len(head + tail)
        shape = site.shape(index, min_rank=count, rank=None if has_dots else count)
        tail_start = len(shape) - len(tail)
        elided = site.broadcast_shapes([elided, shape[len(head) : tail_start]])
        for label, size in zip(head + tail, shape[: len(head)] + shape[tail_start:], strict=True):
            sizes[label] = site.broadcast(sizes.get(label, size), size)
    if not arrow:
        uses = Counter(operands)
        output = "..." + "".join(sorted(label for label in sizes if uses[label] == 1))
    head, has_dots, tail = _einsum_term(site, output)
    site.check(
        set(head + tail) <= set(sizes), "its equation's output has a label that no input has"
    )
    return site.tensor(
        (*map(sizes.get, head), *(elided if has_dots else ()), *map(sizes.get, tail))
    )


def _heads(site: Site, index: int, attribute: str) -> Shape:
    """An input of Attention as (batch, heads, positions, head size)."""
    shape = site.shape(index)
    if len(shape) != 3:
        return site.shape(index, rank=4)
    heads = site.attribute(attribute, 0)
    site.check(heads > 0, f"inputs of rank 3 need a positive {attribute}")
    return shape[0], heads, shape[1], site.divide(shape[2], heads, "the hidden size")


@rule("Attention")
def attention(site: Site) -> list[Fact]:
    batch, heads, queries, depth = _heads(site, 0, "q_num_heads")
    _, key_heads, keys, key_depth = _heads(site, 1, "kv_num_heads")
    _, _, values, value_depth = _heads(site, 2, "kv_num_heads")
    depth = site.unify(depth, key_depth, "the head sizes of queries and keys")
    keys = site.unify(keys, values, "the numbers of keys and values")
    if site.optional(4):
        keys += site.shape(4, rank=4)[2]
    is_packed = len(site.shape()) == 3
    shapes = [
        (batch, queries, heads * value_depth)
        if is_packed
        else (batch, heads, queries, value_depth),
        (batch, key_heads, keys, depth),
        (batch, key_heads, keys, value_depth),
        (batch, heads, queries, keys),
    ]
    return [site.tensor(shape, output=index) for index, shape in enumerate(shapes)]
