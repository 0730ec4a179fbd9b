"""Products, reductions, normalizations and elementwise loops."""

from tests.codegen.sweeps import LENGTHS, family

_EQUATIONS = """
    bhid,bhjd->bhij  bqc,bchw->bqhw  bhwc,hkc->bhwk  abc,cde->abde  abcd,cde->abe  i,j->ij  ij,jk
    bij,bj->bij  ij,jk,kl->il  bii->bi  abc->ca  ...ij,...kj  ab,cd->ac  a...,a...->...
"""


@family
def group_norm(s):
    """As exporters spell it."""
    s.tolerance, groups = 1e-4, s.pick(1, 2, 4, 32)
    channels = groups * s.pick(1, 2, 3, 5, 16)
    x = s.either_layout(channels, (3, 3))
    y = s.op("Reshape", x, s.integers(0, groups, -1))
    y = s.op("InstanceNormalization", y, s.weights(groups), s.weights(groups))
    y = s.op("Mul", s.op("Reshape", y, s.op("Shape", x)), s.weights(channels, 1, 1))
    return s.conv(s.op("Relu", y), 16, channels, 1, 1) if s.pick(0, 1) else y


@family
def local_response_norm(s):
    options = {"alpha": s.pick(1e-4, 0.5), "beta": s.pick(0.5, 0.75), "bias": s.pick(1.0, 2.0)}
    return s.op("LRN", s.either_layout(s.channels(65)), size=s.pick(1, 3, 5, 9), **options)


@family
def einsum(s):
    s.tolerance, equation = 1e-4, s.pick(*_EQUATIONS.split())
    terms = [list(term.replace("...", "YZ")) for term in equation.split("->")[0].split(",")]
    constant = s.pick(None, None, 0, len(terms) - 1) if terms[1:] else None
    fixed = [] if constant is None else terms[constant]
    letters = sorted({letter for term in terms for letter in term})
    sizes = {n: s.pick(2, 5, 17) if n in fixed else s.size((1, 2, 3, 7, 17, 20)) for n in letters}
    operands = [
        (s.weights if n == constant else s.input)(*map(sizes.get, term))
        for n, term in enumerate(terms)
    ]
    return s.op("Einsum", *operands, equation=equation)


@family
def running_sum(s):
    dims, dtype = (
        [s.size((*LENGTHS, 150)) for _ in range(s.pick(1, 2, 3))],
        s.pick("float32", "int64", "int32"),
    )
    x = s.input(*dims, dtype=dtype, draw=lambda shape: s.rng.integers(-9, 9, shape))
    axis = s.constant(s.random.randrange(-len(dims), len(dims)), "int64")
    return s.op("CumSum", s.op("Neg", x), axis, exclusive=s.pick(0, 1), reverse=s.pick(0, 1))


@family
def quantization(s):
    channels, dtype = s.channels(33) + 1, s.pick("uint8", "int8")
    x, shape = s.image(channels), s.pick([], [channels])
    x = s.op("MaxPool", x, kernel_shape=[1, 1], strides=[1, 2]) if s.pick(0, 1) else x
    scale, zero = s.rng.uniform(0.01, 0.05, shape), s.rng.integers(0, 100, shape)
    parameters = s.floats(scale), s.constant(zero, dtype)
    steps = s.op("QuantizeLinear", x, *parameters)
    return [s.op("DequantizeLinear", steps, *parameters), *[steps] * s.pick(0, 1)]
