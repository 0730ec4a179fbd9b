"""Interned integer polynomials over atoms (symbols, floors, extrema, opaque sizes)."""

from __future__ import annotations

import itertools
import operator
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, Self, TypeAlias
from weakref import WeakValueDictionary

from netweld.process import forks

Kind: TypeAlias = Literal["symbol", "floor", "min", "max", "broadcast", "float32"]
Monomial: TypeAlias = tuple["Atom", ...]
Term: TypeAlias = tuple[Monomial, int]

_KINDS = ("symbol", "floor", "min", "max", "broadcast", "float32")
_interning = forks.Lock()
_atoms: WeakValueDictionary[tuple[Kind, tuple[Any, ...]], Atom] = WeakValueDictionary()
_polynomials: WeakValueDictionary[tuple[Term, ...], Polynomial] = WeakValueDictionary()
_serials = itertools.count()
# A model's layers ask for the same few sums and products again and again.
_REMEMBERED = 4096


class Atom:
    """A factor that the polynomial cannot see into.

    `args` is (name, low, high) for a symbol, (numerator, divisor) for a floor, the operands for
    min, max and broadcast, and (formula,) for float32.
    """

    __slots__ = ("__weakref__", "args", "digest", "kind", "opaque", "order", "symbols", "weight")

    def __init__(self, kind: Kind, args: tuple[Any, ...]) -> None:
        self.kind = kind
        self.args = args
        self.digest: int = digest((kind, args))
        name = args[0] if kind == "symbol" else ""
        # Digests order atoms the same way in every process; the serial only breaks ties.
        self.order = (_KINDS.index(kind), name, self.digest, next(_serials))
        operands = [] if kind == "symbol" else list(_leaves(args))
        inner = [operand for operand in operands if isinstance(operand, Polynomial)]
        self.symbols: frozenset[str] = frozenset(
            [name] if kind == "symbol" else (name for dim in inner for name in dim.symbols)
        )
        self.opaque: bool = kind == "float32" or any(dim.opaque for dim in inner)
        written = sum(dim.weight - 1 for dim in inner) + len(operands)
        self.weight: int = 1 + written * (2 if kind == "broadcast" else 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return intern_atom, (self.kind, self.args)


class Polynomial:
    """Sums and products. `Dim` adds the operators that need bounds or text."""

    __slots__ = ("__weakref__", "cached_bounds", "digest", "opaque", "symbols", "terms", "weight")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.cached_bounds: tuple[float, float] | None = None
        atoms = [factor for monomial, _ in terms for factor in monomial]
        self.digest: int = hash(
            tuple((factor, *(part.digest for part in monomial)) for monomial, factor in terms)
        )
        self.symbols: frozenset[str] = frozenset().union(*(part.symbols for part in atoms))
        self.opaque: bool = any(part.opaque for part in atoms)
        self.weight: int = sum(part.weight for part in atoms) + sum(
            factor != 1 or not monomial for monomial, factor in terms
        )

    @classmethod
    def from_terms(cls, factors: Mapping[Monomial, int]) -> int | Self:
        listed = [term for term in factors.items() if term[1]]
        if not listed:
            return 0
        if len(listed) > 1:
            listed.sort(key=_term_order)
        elif not listed[0][0]:
            return listed[0][1]
        terms = tuple(listed)
        found = _polynomials.get(terms)
        if found is None:
            with _interning:
                found = _polynomials.setdefault(terms, cls(terms))
        assert isinstance(found, cls)
        return found

    @classmethod
    def from_atom(cls, kind: Kind, *args: Any) -> Self:
        """The formula that is this one atom. The arguments must already be canonical."""
        found = cls.from_terms({(intern_atom(kind, args),): 1})
        assert not isinstance(found, int)
        return found

    def _sum(self, left: int | Self, right: int | Self, sign: int) -> int | Self:
        kind: type = type(self)
        total: int | Self = left if right == 0 else _sum(kind, left, right, sign)
        return total

    def __add__(self, other: int | Self) -> int | Self:
        return self._sum(self, other, 1)

    def __radd__(self, other: int) -> int | Self:
        return self._sum(self, other, 1)

    def __sub__(self, other: int | Self) -> int | Self:
        return self._sum(self, other, -1)

    def __rsub__(self, other: int) -> int | Self:
        return self._sum(other, self, -1)

    def __neg__(self) -> int | Self:
        return self._sum(0, self, -1)

    def __mul__(self, other: int | Self) -> int | Self:
        total: int | Self = self if other == 1 else _product(self, other)
        return total

    def __rmul__(self, other: int) -> int | Self:
        return self * other


Formula: TypeAlias = int | Polynomial


@lru_cache(maxsize=_REMEMBERED, typed=True)
def _sum(kind: type[Polynomial], left: Formula, right: Formula, sign: int) -> Any:
    terms = dict(terms_of(left))
    for monomial, factor in terms_of(right):
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return kind.from_terms(terms)


@lru_cache(maxsize=_REMEMBERED, typed=True)
def _product(first: Polynomial, second: Formula) -> Any:
    terms: dict[Monomial, int] = {}
    for right, right_factor in terms_of(second):
        for left, left_factor in first.terms:
            monomial = merge(left, right)
            terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
    return first.from_terms(terms)


def _leaves(item: Any) -> Iterator[Any]:
    if isinstance(item, tuple):
        for part in item:
            yield from _leaves(part)
    else:
        yield item


def digest(item: Any) -> int:
    """A hash of the structure that, unlike `hash`, is the same in every process."""
    if isinstance(item, Polynomial):
        return item.digest
    if isinstance(item, tuple):
        return hash(tuple(map(digest, item)))
    return zlib.crc32(ascii(item).encode())


_atom_order = operator.attrgetter("order")


def in_order(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=_atom_order))


def merge(left: Monomial, right: Monomial) -> Monomial:
    """The product of two monomials."""
    return in_order(left + right) if left and right else left + right


def _term_order(term: Term) -> tuple[Any, ...]:
    """Graded lexicographic, which long division needs; the constant comes last."""
    return (-len(term[0]), *map(_atom_order, term[0]))


def terms_of(size: Formula) -> tuple[Term, ...]:
    if isinstance(size, Polynomial):
        return size.terms
    return (((), operator.index(size)),) if size else ()


def intern_atom(kind: Kind, args: tuple[Any, ...]) -> Atom:
    found = _atoms.get((kind, args))
    if found is None:
        with _interning:
            found = _atoms.setdefault((kind, args), Atom(kind, args))
    return found


def as_atom(size: Formula) -> Atom | None:
    """The atom, if the formula is nothing else."""
    if isinstance(size, Polynomial) and len(size.terms) == 1:
        monomial, factor = size.terms[0]
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def atoms_of(size: Formula) -> Iterator[Atom]:
    """Every atom, nested ones included, innermost first."""
    for monomial, _ in terms_of(size):
        for part in monomial:
            for operand in _leaves(part.args):
                if isinstance(operand, Polynomial):
                    yield from atoms_of(operand)
            yield part


def constant_term(size: Formula) -> int:
    terms = terms_of(size)
    return terms[-1][1] if terms and not terms[-1][0] else 0


def symbol_name(size: Formula) -> str | None:
    """The name, if the size is a bare symbol."""
    found = as_atom(size)
    return found.args[0] if found and found.kind == "symbol" else None


def symbols(size: Formula) -> frozenset[str]:
    return size.symbols if isinstance(size, Polynomial) else frozenset()


def is_opaque(size: Formula) -> bool:
    """Whether the size can be evaluated but not written as integer arithmetic."""
    return isinstance(size, Polynomial) and size.opaque


def weight(size: Formula) -> int:
    """About how many names, numbers and calls it takes to write the size."""
    return size.weight if isinstance(size, Polynomial) else 1
