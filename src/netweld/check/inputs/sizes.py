"""Guesses at input sizes that a model accepts."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from netweld import dims
from netweld.dims import Constraint, Size

Sizes = dict[str, int]

# One row per trial: its own first choice, then lengths that models commonly insist on.
_FIRST_CHOICES = (64, 41, 90)
_COMMON = (32, 128, 256, 224, 512, 576, 288, 16, 8, 4, 2, 1, 640, 1024, 16000)
_FARTHEST_STEP = 2048
_TRIES_FOR_A_STEP = 12


def likely_sizes(
    shapes: Sequence[Sequence[Size]],
    constraints: Sequence[Constraint],
    formulas: Mapping[str, Size],
    step: Sizes,
    fixed: Sizes,
    trial: int,
) -> Iterator[Sizes]:
    """A decoder's `step` and the `formulas` in dim names are tried first, but may be wrong."""

    def spelled(size: Size) -> Size:
        return dims.substitute(size, formulas)

    def with_formulas(held: Sizes) -> Iterator[Sizes]:
        given = [Constraint("equal", formulas[n], fixed[n]) for n in formulas if n in fixed]
        others = [replace(c, left=spelled(c.left), right=spelled(c.right)) for c in constraints]
        open_shapes = [tuple(map(spelled, shape)) for shape in shapes]
        for sizes in _guesses(open_shapes, given + others, fixed if given else held, trial):
            yield sizes | {n: dims.evaluate(size, sizes) for n, size in formulas.items()} | fixed

    seen = []
    for sizes in itertools.chain(
        itertools.islice(with_formulas(step | fixed), _TRIES_FOR_A_STEP if step else 0),
        with_formulas(fixed),
        _guesses(shapes, constraints, fixed, trial) if formulas else (),
    ):
        if sizes not in seen and min(sizes.values(), default=0) >= 0:
            seen.append(sizes)
            yield sizes


def _guesses(
    shapes: Sequence[Sequence[Size]], constraints: Sequence[Constraint], fixed: Sizes, trial: int
) -> Iterator[Sizes]:
    """Values for the shapes' symbols that meet the constraints, the most telling first."""
    leading = {name for shape in shapes if len(shape) > 1 for name in dims.symbols(shape[0])}
    trailing = {name for shape in shapes if shape for name in dims.symbols(shape[-1])}
    names = list(dict.fromkeys(n for s in shapes for size in s for n in sorted(dims.symbols(size))))
    relevant = [constraint for constraint in constraints if constraint.symbols <= {*names}]
    lengths = (_FIRST_CHOICES[trial % len(_FIRST_CHOICES)], *_COMMON)
    for batch, length in itertools.product(dict.fromkeys((trial + 1, 1)), lengths):
        # Unequal sizes come first, since they show a rewrite that confuses two of them.
        uneven = {n: batch if n in leading else length + 8 * i for i, n in enumerate(names)}
        even = {name: batch if name in leading else length for name in names}
        only_last = {name: length if name in trailing else batch for name in names}
        for wish in (uneven, even, only_last, dict.fromkeys(names, length)):
            yield _nearest_allowed(wish | fixed, relevant, fixed)


def _nearest_allowed(wish: Sizes, constraints: Sequence[Constraint], fixed: Sizes) -> Sizes:
    """Moves one symbol at a time. What stays broken is left for the run to refuse."""
    sizes = dict(wish)
    for broken in constraints:
        if broken.holds(sizes):
            continue
        for name in sorted(broken.symbols.difference(fixed), key=list(sizes).index, reverse=True):
            kept = [c for c in constraints if name in c.symbols and c.holds(sizes)]
            value = _nearest(name, sizes, [broken, *kept])
            if value is not None and value > 2 * sizes[name]:  # else all trials end at the minimum
                value = (
                    _nearest(name, {**sizes, name: value + sizes[name]}, [broken, *kept]) or value
                )
            if value is not None:
                sizes[name] = value
                break
    return sizes


def _nearest(name: str, sizes: Mapping[str, int], constraints: Sequence[Constraint]) -> int | None:
    start = sizes[name]
    named = [side for side in (constraints[0].left, constraints[0].right) if isinstance(side, int)]
    nearby = (start + sign * step for step in range(1, _FARTHEST_STEP) for sign in (1, -1))
    for value in itertools.chain(nearby, named):
        if value > 0 and all(c.holds({**sizes, name: value}) for c in constraints):
            return value
    return None
