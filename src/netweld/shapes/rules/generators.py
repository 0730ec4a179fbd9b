"""Ops that make tensors from attributes or from sizes."""

import itertools
import math
from functools import reduce

import numpy as np
import onnx_ir as ir

from netweld import dims
from netweld.dims import Dim, Size
from netweld.shapes.facts import FLOAT_TYPES, Element, Fact, Real
from netweld.shapes.nodes import elements
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown
from netweld.shapes.rules.elementwise import dtype_attribute

_LITERAL_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@rule("Constant")
def constant(site: Site) -> Fact:
    for name in site.node.attributes:
        value = site.attribute(name)
        if name == "value" and value is not None:
            return Fact.of_constant(value)
        if name in _LITERAL_TYPES and value is not None:
            return Fact.of_constant(ir.Tensor(np.array(value, _LITERAL_TYPES[name])))
        if name in ("value_string", "value_strings"):
            return Fact(ir.DataType.STRING, () if name == "value_string" else (len(value),))
    return Fact()


@rule("Shape")
def shape_of(site: Site) -> Fact:
    shape = site.fact().shape
    if shape is None:
        raise Unknown(rank=1)
    sizes = shape[site.attribute("start", 0) : site.attribute("end")]
    return site.tensor([len(sizes)], sizes)


@rule("Size")
def size_of(site: Site) -> Fact:
    shape = site.fact().shape
    return site.tensor((), None if shape is None else [site.count(shape)])


@rule("ConstantOfShape")
def constant_of_shape(site: Site) -> Fact:
    value = site.attribute("value")
    fill = Fact(ir.DataType.FLOAT, (), (0.0,)) if value is None else Fact.of_constant(value)
    site.check(dims.product(fill.shape or ()) == 1, "its value must have exactly one element")
    try:
        sizes = site.sizes(0) or ()
    except Unknown:
        return Fact(fill.dtype)
    shape = [site.fresh((site.fact(), i)) if n is None else n for i, n in enumerate(sizes)]
    count = site.count(shape)
    if not fill.elements or not isinstance(count, int) or count > 2**31:
        return site.tensor(shape, dtype=fill.dtype)
    return site.tensor(shape, itertools.repeat(fill.elements[0], count), dtype=fill.dtype)


@rule("Range")
def range_of(site: Site) -> Fact:
    facts = site.facts()
    for fact in facts:
        count = dims.product(fact.shape or ())
        site.check(count == 1 or isinstance(count, Dim), "its inputs must be scalars")
    start, limit, step = (fact.elements[0] if fact.elements else None for fact in facts)
    site.check(step != 0, "its step is 0")
    if site.output_dtype() in FLOAT_TYPES:
        length = _float_range_length(site, start, limit, step)
    else:
        length = _range_length(site, *(fact.single for fact in facts))
    if length is None:
        sources = zip(facts, (start, limit, step), strict=True)
        length = site.fresh(("Range", *(fact if item is None else item for fact, item in sources)))
    if isinstance(length, int) and isinstance(start, int | Dim) and isinstance(step, int | Dim):
        return site.tensor([length], (start + step * index for index in range(length)))
    return site.tensor([length])


def _range_length(
    site: Site, start: Size | None, limit: Size | None, step: Size | None
) -> Size | None:
    if start is None or limit is None or step is None:
        return None
    if site.known.at_least(step, 0):
        site.require_at_least(step, 1, "its step")
        return site.known.maximum(0, (limit - start + step - 1) // step)
    return _range_length(site, -start, -limit, -step) if site.known.at_least(0, step) else None


def _float_range_length(site: Site, start: Element, limit: Element, step: Element) -> Size | None:
    if isinstance(start, float) and isinstance(limit, float) and isinstance(step, float):
        number = FLOAT_TYPES[site.output_dtype() or ir.DataType.FLOAT]
        with np.errstate(all="ignore"):
            span = number(limit) - number(start)
            # As ONNX Runtime divides, then in the tensor's own type, then in double.
            quotients = float(span) / step, float(span / number(step)), (limit - start) / step
        if not all(map(math.isfinite, quotients)):
            return None
        lengths: list[Size] = [max(math.ceil(quotient), 0) for quotient in quotients]
        return reduce(site.disputed, lengths)
    dtype = ir.DataType.DOUBLE
    steps = elements.float_operation(
        "div", dtype, elements.float_operation("sub", dtype, limit, start), step
    )
    if not isinstance(steps, Real) or steps.ratio is None:
        return None
    return _range_length(site, 0, *steps.ratio)


@rule("RandomNormal", "RandomUniform")
def random(site: Site) -> Fact:
    dtype = dtype_attribute(site, "dtype") or ir.DataType.FLOAT
    return site.tensor(site.attribute("shape"), dtype=dtype)


@rule("Multinomial")
def multinomial(site: Site) -> Fact:
    shape = (site.shape(rank=2)[0], site.attribute("sample_size", 1))
    return site.tensor(shape, dtype=dtype_attribute(site, "dtype") or ir.DataType.INT32)


@rule("OneHot")
def one_hot(site: Site) -> Fact:
    shape = site.shape()
    axis = site.axis(site.attribute("axis", -1), len(shape) + 1)
    given = site.fact(1).elements
    depth = elements.cast(site.known, given[0], ir.DataType.INT64) if given else None
    classes = depth if isinstance(depth, int | Dim) else None
    return site.tensor((*shape[:axis], classes, *shape[axis:]))
