"""The symbols of one model: its input dims, and sizes that only a run can tell."""

import itertools
import keyword
import re
import unicodedata
from collections.abc import Hashable

import onnx_ir as ir

from netweld.dims import Dim, Size, symbol, symbol_name, symbols, weight

MAX_FORMULA_WEIGHT = 400


def real_name(dim: int | ir.SymbolicDim) -> str | None:
    """The dim's name, unless it is one of the ways in which exporters write "unknown"."""
    if isinstance(dim, int) or dim.value is None or dim.value.strip() in ("", "?", "-1"):
        return None
    return dim.value


def is_identifier(name: str) -> bool:
    """Whether a Python expression can use the name as it stands."""
    return (
        name.isidentifier()
        and not keyword.iskeyword(name)
        and name not in ("min", "max")
        and unicodedata.normalize("NFKC", name) == name
    )


class Symbols:
    """Hands out symbols with identifiers for names, no two alike."""

    def __init__(self, graph: ir.Graph) -> None:
        dims = [dim for value in graph.inputs for dim in value.shape or ()]
        self._taken = {name for name in map(real_name, dims) if name}
        self._counter = itertools.count()
        self._named: dict[str, Dim] = {}
        self._keyed: dict[Hashable, Dim] = {}
        self.declared: dict[str, str | None] = {}  # input symbol -> its name in the model
        self.births: dict[str, int] = {}  # symbol -> how many came before it

    def for_input(self, value: ir.Value, axis: int, dim: int | ir.SymbolicDim) -> Size:
        if isinstance(dim, int) and dim >= 0:
            return dim
        declared = real_name(dim)
        if declared in self._named:
            return self._named[declared]
        if declared and is_identifier(declared):
            name = declared
        else:
            name = self._made_up(declared or f"{value.name}_{axis}")
        self.declared[name] = declared
        size = self._new(name)
        if declared:
            self._named[declared] = size
        return size

    def fresh(self, key: Hashable = None) -> Dim:
        """A size about which nothing is known, except that equal keys mean equal sizes."""
        if key in self._keyed:
            return self._keyed[key]
        names = (f"unknown_{number}" for number in self._counter)
        size = self._new(next(name for name in names if name not in self._taken))
        if key is not None:
            self._keyed[key] = size
        return size

    def are_inputs(self, size: Size) -> bool:
        return all(name in self.declared for name in symbols(size))

    def complexity(self, size: Size) -> tuple[int, ...]:
        """Among equal sizes, the one with the least complexity is kept."""
        if isinstance(size, int):
            return (0,)
        name = symbol_name(size)
        unnamed = sum(self.declared.get(part) is None for part in size.symbols)
        age = self.births.get(name, 0) if name else size.digest
        return 1, not self.are_inputs(size), size.opaque, weight(size), unnamed, age

    def _new(self, name: str) -> Dim:
        self._taken.add(name)
        self.births[name] = len(self.births)
        return symbol(name)

    def _made_up(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[-40:]
        stem = stem if is_identifier(stem) else f"dim_{stem}"
        names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        return next(name for name in names if name not in self._taken)
