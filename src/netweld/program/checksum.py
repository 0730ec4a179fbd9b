"""A checksum of packed weights that keeps up with memory, which a CRC does not."""

from functools import lru_cache

import numpy as np

from netweld.program.arrays import Array

MULTIPLIER = 0x9E3779B97F4A7C15
_ROW_WORDS, _MODULUS = 512, 1 << 64


@lru_cache(maxsize=8)
def _powers(base: int, count: int) -> Array:
    """Falling, from `base ** (count - 1)` to 1."""
    factors = np.full(count, base, np.uint64)
    factors[:1] = 1
    return np.ascontiguousarray(np.cumprod(factors)[::-1])


def checksum(data: Array) -> int:
    """`total = total * MULTIPLIER + word` over the 64-bit words of the bytes, modulo 2**64."""
    words = data.view(np.uint64)
    odd, powers = len(words) % _ROW_WORDS, _powers(MULTIPLIER, _ROW_WORDS)
    first = np.dot(words[:odd], powers[_ROW_WORDS - odd :])
    rows = np.append(first, np.dot(words[odd:].reshape(-1, _ROW_WORDS), powers))
    return int(np.dot(rows, _powers(pow(MULTIPLIER, _ROW_WORDS, _MODULUS), len(rows))))
