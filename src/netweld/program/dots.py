"""The multiply instructions, as packing, the cost model and the microkernel see them."""

from dataclasses import dataclass, replace
from functools import cached_property

from netweld.dims import Size, ceil_div
from netweld.program.strassen import PRODUCTS
from netweld.program.view import ITEM_BYTES

# More steps in a loop's body gain no speed, and cost compile time.
UNROLL = 4
# Of so many steps, two take one multiplication: see `pairs.py`.
PAIRED_STEPS = 3


@dataclass(frozen=True)
class Dot:
    """Adds `depth` products of a `source` and a `weight` to each lane of a vector of `total`.

    The sources are neighbouring input channels, the same for all lanes. `cost` is its time in
    float32 multiply-adds, and `temporaries` are the registers that it needs meanwhile. One that
    `saturates` is right only for weights whose pairs cannot overflow 16 bits. Weights that are
    narrower than the sources are widened as they are loaded. A matrix unit takes several
    `steps_at_once`, for `MATRIX_ROWS` rows. A loop takes `unroll` steps at a time.
    With a `cell` of 2, tiles are twice as tall and as wide as the registers: see `strassen.py`.
    """

    name: str
    source: str
    weight: str
    total: str
    depth: int
    cost: float = 1
    temporaries: int = 0
    saturates: bool = False
    steps_at_once: int = 1
    unroll: int = UNROLL
    is_paired: bool = False
    cell: int = 1

    @property
    def is_balanced(self) -> bool:
        """Its rows are copied first, and brought to one size."""
        return self.is_paired or self.cell > 1

    @property
    def growth(self) -> float:
        """Of the packed weights and of the copied rows."""
        return PRODUCTS / 4 if self.cell > 1 else 1

    @property
    def source_bytes(self) -> int:
        """What one step takes of a row."""
        return self.depth * ITEM_BYTES[self.source]

    @cached_property
    def weight_bytes(self) -> int:
        """What one step takes of a filter."""
        return self.depth * ITEM_BYTES[self.weight]

    def steps(self, channels: Size) -> Size:
        """A last step that is not full meets weights of zero."""
        return ceil_div(channels, self.depth)


FMA = Dot("fma", "float32", "float32", "float32", 1)
PAIRED = replace(FMA, name="pairs", cost=0.75, temporaries=3, unroll=PAIRED_STEPS, is_paired=True)
STRASSEN = replace(FMA, name="strassen", cell=2)
PMADDWD = Dot("pmaddwd", "int16", "int16", "int32", 2, cost=1.25, temporaries=1)
PMADDUBSW = Dot("pmaddubsw", "uint8", "int8", "int32", 4, cost=2, temporaries=2, saturates=True)
# Two steps share one widening, after sources that could overflow have been split. Its tile has
# `SPLIT_ROWS` rows, and a unit of two steps takes `SPLIT_CHANNELS` channels.
SPLIT = Dot(
    "pmaddubsw-split", "uint8", "int8", "int32", 4, cost=1.75, temporaries=3, saturates=True
)
SPLIT_ROWS, SPLIT_CHANNELS = 4, 8
VPDPWSSD = Dot("vpdpwssd", "int16", "int16", "int32", 2)
VPDPBUSD = Dot("vpdpbusd", "uint8", "int8", "int32", 4)
MATRIX_ROWS = 16
TDPBUSD = Dot("tdpbusd", "uint8", "int8", "int32", 4, cost=1 / 8, steps_at_once=16)
SMLAL = Dot("smlal", "int16", "int16", "int32", 1)
SDOT = Dot("sdot", "int8", "int8", "int32", 4)
# The most bytes by which the last step of a row may pass its end.
MAX_DEPTH = SPLIT_CHANNELS


def is_integer(algorithm: str) -> bool:
    """A step's algorithm names its instruction, if that multiplies integers."""
    return any(
        dot.name in algorithm
        for dot in (PMADDWD, PMADDUBSW, VPDPWSSD, VPDPBUSD, TDPBUSD, SMLAL, SDOT)
    )
