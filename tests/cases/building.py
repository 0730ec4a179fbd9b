"""Helpers that write tiny ONNX models as text, and the registry of traps."""

import functools
import re
import zlib

import numpy as np
from onnx import numpy_helper, parser

TRAPS = {}
I64_MAX, I64_MIN = 2**63 - 1, -(2**63)


class Data:
    """Seeded source of weights and feeds."""

    def __init__(self, name):
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))

    def __call__(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def pos(self, *shape):
        return np.asarray(self.rng.uniform(0.5, 2.0, shape), np.float32)

    def bn(self, channels, tag=""):
        """Scale, offset, mean and variance, named s, o, m, v (plus the tag)."""
        values = self.pos(channels), self(channels), self(channels), self.pos(channels)
        return {key + tag: value for key, value in zip("somv", values, strict=True)}

    def xs(self, *shapes):
        return [{"x": self(*shape)} for shape in shapes]

    def xzs(self, *pairs):
        return [{"x": self(*a), "z": self(*b)} for a, b in pairs]


def trap(fn=None, *, keeps=None, oracle="ort", tol=1e-4, external=False):
    if fn is None:
        return functools.partial(trap, keeps=keeps, oracle=oracle, tol=tol, external=external)

    def case():
        return fn(Data(fn.__name__))

    case.__name__, case.__doc__ = fn.__name__, fn.__doc__
    case.keeps, case.oracle, case.tol, case.external = keeps, oracle, tol, external
    TRAPS[fn.__name__] = case
    return case


def build(signature, body, *, opset=17, ir=8, domains="", functions="", **constants):
    """Parse a graph (statements may be split by ';'); keyword arrays become initializers."""
    header = f'<ir_version: {ir}, opset_import: ["" : {opset}{domains}]>'
    text = f"{header} g {signature} {{ {body} }} {functions}"
    text = re.sub(r"\[#(\d)\]", lambda k: "[" + ",".join("?" * int(k[1])) + "]", text)
    model = parser.parse_model(text.replace(";", "\n"))
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items()
    )
    return model


def i64(value):
    return np.array(value, np.int64)


def f32(value):
    return np.array(value, np.float32)


def count(model, op):
    return sum(node.op_type == op for node in model.graph.node)


def conv_then(r, tail, out="float[#4] y", batch=1, **constants):
    """A 3x3 Conv whose output t has C == H == W == 4, followed by the given statements."""
    model = build(
        f"(float[{batch},3,6,6] x) => ({out})",
        "t = Conv(x, w, b);" + tail,
        w=r(4, 3, 3, 3),
        b=r(4),
        **constants,
    )
    return model, r.xs((batch, 3, 6, 6))


def then_conv(r, head, attrs="", opset=17, **constants):
    """The given statements make t from x, and a 3x3 Conv reads t."""
    model = build(
        "(float[1,4,7,7] x) => (float[#4] y)",
        f"{head}; y = Conv {attrs} (t, w, b)",
        opset=opset,
        w=r(4, 4, 3, 3),
        b=r(4),
        **constants,
    )
    return model, r.xs((1, 4, 7, 7))


def blocked(r, tail, channels=16, out="float[#4] y", **constants):
    """A Conv wide enough for the NCHWc layout, dynamic in N, H and W, followed by the tail."""
    model = build(
        f"(float[N,16,H,W] x) => ({out})",
        "t = Conv <pads=[1,1,1,1]> (x, w, b);" + tail,
        w=r(channels, 16, 3, 3) / 12,
        b=r(channels),
        **constants,
    )
    return model, r.xs((1, 16, 5, 5), (2, 16, 6, 9))


def static_and_dynamic(r, body, outs, shapes, **options):
    """The same statements on a fixed-shape x and a symbolic z; '$' stands for x, then for z."""
    fixed = ",".join(map(str, shapes[0]))
    named = ",".join("ABCD"[: len(shapes[0])])
    # 'live' keeps x in use.
    outputs = f"{outs.replace('$', 'x')}, {outs.replace('$', 'z')}, float[{fixed}] live"
    model = build(
        f"(float[{fixed}] x, float[{named}] z) => ({outputs})",
        f"{body.replace('$', 'x')}; {body.replace('$', 'z')}; live = Abs(x)",
        **options,
    )
    return model, r.xzs(*[(shapes[0], shape) for shape in shapes])


def unequal_dims(r, **spelling):
    """x and z both carry the same 'unknown' marker on axis 0 but differ in size."""
    model = build(
        "(float[?,4] x, float[?,4] z) => (float[#2] y, bool[#1] same, float[#2] live)",
        """live = Abs(z); a = Relu(x); sx = Shape(x); sz = Shape(z); same = Equal(sx, sz)
                     e = Expand(a, sz); y = Neg(e)""",
    )
    for value in model.graph.input:
        for field, marker in spelling.items():
            setattr(value.type.tensor_type.shape.dim[0], field, marker)
    return model, r.xzs(((1, 4), (3, 4)), ((2, 4), (2, 4)))


BN = "BatchNormalization"
PAD1 = i64([0, 0, 1, 1, 0, 0, 1, 1])
