"""Inputs with the exact zeros, ties and flat stretches that noise never has."""

from collections.abc import Callable

import numpy as np

from netweld.graph.query import Array

Pattern = Callable[[Array, np.random.Generator], Array]


def _region(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """A box in the last two long axes, and so in all channels, and a few whole rows."""
    inside = np.zeros(shape, bool)
    box = [slice(None)] * len(shape)
    long_axes = [axis for axis, size in enumerate(shape) if size > 4] or [len(shape) - 1]
    for axis in long_axes[-2:]:
        start = shape[axis] // 5 + int(rng.integers(2))
        box[axis] = slice(start, start + (shape[axis] + 1) // 2)
    inside[tuple(box)] = True
    if len(shape) > 1:
        inside[..., : shape[-2] // 8, :] = True
    return inside


def _blank_regions(noise: Array, rng: np.random.Generator) -> Array:
    return np.where(_region(noise.shape, rng), 0, noise)


def _masks(noise: Array, rng: np.random.Generator) -> Array:
    """Solid ones, solid zeros, and votes that go either way."""
    solid = _region(noise.shape, rng)
    return np.asarray(solid | (~np.flip(solid) & (rng.random(noise.shape) < 0.5)))


def _whole_numbers(noise: Array, rng: np.random.Generator) -> Array:
    return rng.integers(0, 10, noise.shape)


def _constant_rows(noise: Array, rng: np.random.Generator) -> Array:
    """Some rows stay noise, which gives the outputs their usual size."""
    rows = (*noise.shape[:-1], 1)
    return np.where(rng.random(rows) < 0.75, rng.integers(1, 9, rows) / 2, noise)


PATTERNS: dict[str, Pattern] = {
    "blank regions": _blank_regions,
    "masks": _masks,
    "whole numbers": _whole_numbers,
    "constant rows": _constant_rows,
}
