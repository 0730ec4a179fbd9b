"""What the sizes of the inputs tell of the outputs' before anything is computed."""

from collections.abc import Callable, Iterable
from functools import reduce

from netweld.dims import Dim, Size, bounds, maximum, minimum, product, symbols, weight
from netweld.dims.polynomial import Atom, terms_of
from netweld.program.program import Assign, Assume, Branch, Loop, Measure, Stage, Statement, nested
from netweld.program.view import Shape

UNBOUNDED = -1
_MAX_WEIGHT = 400

# The least and the most. None is no limit.
Interval = tuple[Size | None, Size | None]


def query(body: list[Statement], shapes: list[Shape]) -> tuple[list[Statement], list[Shape]]:
    """The checks that come before any step, and each size or else its bound."""
    opening: list[Statement] = []
    for statement in body:
        if not isinstance(statement, Assign | Assume | Stage):
            break
        opening.append(Stage(statement.guards) if isinstance(statement, Stage) else statement)
    known = {name for each in opening if isinstance(each, Assign) for name in each.values}
    intervals = _Intervals(known - _carried(body))
    intervals.follow(body[len(opening) :])
    return opening, [tuple(map(intervals.bound, shape)) for shape in shapes]


def _carried(body: list[Statement]) -> set[str]:
    """The symbols that a loop changes, and that nothing after it sets back."""
    names: set[str] = set()
    for statement in body:
        if isinstance(statement, Assign):
            names -= statement.values.keys()
        elif isinstance(statement, Loop):
            names |= _assigned(statement.body)
    return names


def _assigned(block: list[Statement]) -> set[str]:
    return {name for each in nested(block) if isinstance(each, Assign) for name in each.values}


def _of_all(pick: Callable[[Size, Size], Size], sizes: Iterable[Size | None]) -> Size | None:
    listed = list(sizes)
    return None if None in listed else _of_some(pick, listed)


def _of_some(pick: Callable[[Size, Size], Size], sizes: Iterable[Size | None]) -> Size | None:
    present = [size for size in sizes if size is not None]
    return reduce(pick, present) if present else None


def _sum(left: Size | None, right: Size | None, factor: int) -> Size | None:
    return None if left is None or right is None else left + right * factor


class _Intervals:
    """In terms of the `known` symbols. `most` has the bounds of the others."""

    def __init__(self, known: set[str]) -> None:
        self.known = known
        self.most: dict[str, Size | None] = {}

    def follow(self, block: list[Statement]) -> None:
        for statement in block:
            if isinstance(statement, Assign):
                self.most |= {name: self.of(size)[1] for name, size in statement.values.items()}
            elif isinstance(statement, Measure) and statement.most is not None:
                self.most[statement.symbol] = self.of(statement.most)[1]
            elif isinstance(statement, Loop):
                self.most |= dict.fromkeys(_assigned(statement.body))
            elif isinstance(statement, Branch):
                self.follow(statement.chosen)
                first = dict(self.most)
                self.follow(statement.otherwise)
                for name in _assigned(statement.otherwise) & first.keys():
                    self.most[name] = _of_all(maximum, [first[name], self.most[name]])

    def bound(self, size: Size) -> Size:
        most = self.of(size)[1]
        return UNBOUNDED if most is None else maximum(most, 0)

    def of(self, size: Size) -> Interval:
        if symbols(size) <= self.known:
            return size, size
        least: Size | None = 0
        most: Size | None = 0
        for monomial, factor in terms_of(size):
            low, high = self._product([self._atom(atom) for atom in monomial])
            low, high = (low, high) if factor > 0 else (high, low)
            least, most = _sum(least, low, factor), _sum(most, high, factor)
        low, high = (
            s if s is not None and weight(s) <= _MAX_WEIGHT else None for s in (least, most)
        )
        return low, high

    def _product(self, factors: list[Interval]) -> Interval:
        if len(factors) == 1:
            return factors[0]
        lows = [low for low, _ in factors if low is not None and bounds(low)[0] >= 0]
        if len(lows) < len(factors):
            return None, None
        return product(lows), _of_all(lambda a, b: a * b, [1, *(high for _, high in factors)])

    def _atom(self, atom: Atom) -> Interval:
        if atom.symbols <= self.known:
            return self.of(Dim.from_terms({(atom,): 1}))
        if atom.kind == "symbol":
            return 0 if atom.args[1] >= 0 else None, self.most.get(atom.args[0])
        if atom.kind == "float32":
            return None, None
        lows, highs = zip(*map(self.of, atom.args), strict=True)
        if atom.kind == "min":
            return _of_all(minimum, lows), _of_some(minimum, highs)
        if atom.kind != "floor":
            return _of_some(maximum, lows) if atom.kind == "max" else 0, _of_all(maximum, highs)
        if isinstance(divisor := atom.args[1], int):
            return lows[0] and lows[0] // divisor, highs[0] and highs[0] // divisor
        is_natural = all(low is not None and bounds(low)[0] >= 0 for low in lows)
        return (0, highs[0]) if is_natural else (None, None)
