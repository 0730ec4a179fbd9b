"""Attention kernels. Neither stores the square matrix of scores, nor repacks keys or values."""

from dataclasses import dataclass

from netweld.dims import Size
from netweld.program.expression import Expr
from netweld.program.kernels import Kernel
from netweld.program.view import View


@dataclass(frozen=True)
class Reach:
    """Query `i` stands at key `offset + i`, and sees `left` keys before and `right` after that.

    None is no bound. With `lengths`, each sample has only that many keys, and its last query
    stands at the last of them.
    """

    offset: Size = 0
    left: int | None = None
    right: int | None = None
    lengths: View | None = None


@dataclass(frozen=True)
class Heads:
    """Views are (batch, heads, positions, depth). Neighbouring query heads may share their keys.

    `mask` is added to the scores, over (batch, query heads, queries, keys). A query that sees no
    key gives `unseen`.
    """

    query: View
    key: View
    value: View
    scale: float
    softcap: float
    mask: Expr | None
    reach: Reach
    unseen: float

    @property
    def group(self) -> Size:
        return self.query.shape[1] // self.key.shape[1]

    @property
    def mask_varies_by_query(self) -> bool:
        views = self.mask.views() if self.mask else []
        return any(view.shape[2] != 1 and view.strides[2] != 0 for view in views)


@dataclass(frozen=True)
class AttendMany(Kernel):
    """Vectors run along the queries, so keys and values are read as scalars, at any strides.

    A task is a `band` of one head's queries, in tiles of `width` vectors. It meets the keys a
    `block` at a time, and rescales its sums whenever the largest score grows. The registers hold
    `rows` keys, or channels of the values, per tile.
    """

    heads: Heads
    width: int
    rows: int
    band: Size
    block: int


@dataclass(frozen=True)
class AttendFew(Kernel):
    """Vectors run along the depth. A task is one query of `rows` heads that share their keys.

    The values are summed `width` vectors at a time.
    """

    heads: Heads
    rows: int
    width: int
