"""Winograd's transforms of a few vectors. Opposite points share their even and odd terms."""

from collections.abc import Sequence

import numpy as np

from netweld.codegen.builder.values import Value
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.kernels.lanes import combination
from netweld.program.winograd import Scheme, transforms


def transform_inputs(f: VectorCode, scheme: Scheme, vectors: Sequence[Value]) -> list[Value]:
    matrix, unpaired = transforms(scheme)[0], 1 - scheme.points % 2
    flips = (np.arange(scheme.points) + scheme.points) % 2
    rows = [combination(f, list(row), vectors) for row in matrix[:unpaired]]
    for row in matrix[unpaired:-1:2]:
        scale = row[-3]
        same = combination(f, list(row * (1 - flips)), vectors)
        flipped = combination(f, list(row * flips / scale), vectors)
        rows += [combination(f, (1, sign * scale), (same, flipped)) for sign in (1, -1)]
    return [*rows, combination(f, list(matrix[-1]), vectors)]


def transform_outputs(f: VectorCode, scheme: Scheme, vectors: Sequence[Value]) -> list[Value]:
    matrix, unpaired = transforms(scheme)[2], 1 - scheme.points % 2
    pairs = list(zip(vectors[unpaired:-1:2], vectors[unpaired + 1 : -1 : 2], strict=True))
    parts = [[f.add(*pair) for pair in pairs], [f.sub(*pair) for pair in pairs]]
    return [
        combination(
            f,
            (*row[:unpaired], *row[unpaired:-1:2], row[-1]),
            (*vectors[:unpaired], *parts[n % 2], vectors[-1]),
        )
        for n, row in enumerate(matrix)
    ]


def transform_weights(f: VectorCode, scheme: Scheme, taps: Sequence[Value]) -> list[Value]:
    """In the order of points, then phases. Even taps come first, for a pair to share."""
    order = sorted(range(len(taps)), key=lambda tap: tap // scheme.stride % 2)
    return [
        combination(f, list(row[order]), [taps[tap] for tap in order])
        for factors in scheme.factors()
        for row in factors
    ]


def exact_quotient(f: VectorCode, total: Value, divisor: int) -> Value:
    """Of a multiple that may have wrapped round: an odd factor has an inverse modulo 2**32."""
    shift = (divisor & -divisor).bit_length() - 1
    inverse = pow(divisor >> shift, -1, 2**32)
    total = total if inverse == 1 else f.mul(total, inverse)
    return f.op("ashr", total, shift) if shift else total
