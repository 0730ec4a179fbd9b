"""Where Resize reads along one axis, and with what weights, as formulas of the output's position.

Coordinates are float32 and each product is rounded, which decides ties as other runtimes do.
"""

from dataclasses import dataclass

from netweld.dims import Size, maximum
from netweld.program.expression import Expr, constant, where

TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "tf_crop_and_resize",
)
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
# ONNX Runtime takes a coordinate that is this near to a tie for one.
_TIE = 2.0**-20


def _times(a: Expr, b: Expr) -> Expr:
    return a.apply("rounded_mul", b)


def cubic_weight(distance: Expr, slope: float) -> Expr:
    """Keys' kernel, for distances up to 2."""
    near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return where(distance.compare("less_equal", 1), near, far)


@dataclass(frozen=True)
class Filter:
    """A cubic one has a `slope`. One that `widens` does so by as much as the axis shrinks."""

    slope: float | None
    widens: bool
    excludes_outside: bool

    @property
    def reach(self) -> int:
        return 1 if self.slope is None else 2


@dataclass(frozen=True)
class Stretch:
    """`size` inputs become `count` outputs. `start` and `end` are a crop's, as parts of 1."""

    axis: int
    transform: str
    size: Size
    count: Size
    scale: Expr | None
    start: Expr
    end: Expr

    @property
    def is_identity(self) -> bool:
        numbers = [(self.scale or constant(1), 1), (self.start, 0), (self.end, 1)]
        return self.size == self.count and all(
            term.op == "constant" and term.number == number for term, number in numbers
        )

    @property
    def ratio(self) -> Expr:
        return self.scale or constant(self.count) / self.size

    def coordinate(self, position: Expr) -> Expr:
        at, last, count = position.cast("float32"), constant(self.size - 1), constant(self.count)
        steps, several = maximum(self.count - 1, 1), count.compare("greater", 1)
        centred = (at + 0.5) / self.ratio - 0.5
        length = _times(self.scale, constant(self.size)) if self.scale else count
        margin = _times(constant(self.size) * 0.5, constant(1) - count / length)
        span = self.end - self.start
        cropped = where(several, at * span * last / steps, span * last * 0.5)
        return {
            "asymmetric": at / self.ratio,
            "half_pixel": centred,
            "half_pixel_symmetric": margin + centred,
            "pytorch_half_pixel": where(several, centred, at),
            "tf_half_pixel_for_nn": (at + 0.5) / self.ratio,
            "align_corners": at * last / steps,
            "tf_crop_and_resize": _times(self.start, last) + cropped,
        }[self.transform]

    def is_inside(self, position: Expr) -> Expr:
        at = self.coordinate(position)
        return at.compare("greater_equal", 0).apply("and", at.compare("less_equal", self.size - 1))

    def clamped(self, index: Expr) -> Expr:
        return index.apply("min", self.size - 1).apply("max", 0)

    def nearest(self, rounding: str, position: Expr) -> Expr:
        """Before opset 11, the rounding is `by_scale`."""
        at = self.coordinate(position)
        down, up = at.apply("floor"), at.apply("ceil")
        index = {
            "floor": down,
            "ceil": up,
            "round_prefer_floor": where((at - down).compare("greater", 0.5 + _TIE), up, down),
            "round_prefer_ceil": where((at - down).compare("less", 0.5 - _TIE), down, up),
            "by_scale": where(self.ratio.compare("less", 1), up, down),
        }[rounding]
        return self.clamped(index.cast("int64"))

    def _inside(self, position: Expr) -> Expr:
        return self.coordinate(position).apply("at_most", self.size - 1).apply("at_least", 0)

    def edge_index(self, shift: int, position: Expr) -> Expr:
        """One of the two inputs round a coordinate that is kept inside."""
        return self.clamped(self._inside(position).cast("int64") + shift)

    def edge_weight(self, shift: int, parts: int, position: Expr) -> Expr:
        """For `edge_index`, as an integer in these parts of 1 unless that is 0."""
        at, one = self._inside(position), parts or 1
        at = (at * parts).cast("int32") if parts else at
        own, other = (self.edge_index(n, position) for n in (shift, 1 - shift))
        distance = (at - other.cast(at.dtype) * one).apply("abs")
        return where(own.compare("unequal", other), distance, one / 2)

    def neighbour(self, shift: Expr, position: Expr) -> Expr:
        """The input that lies `shift` past the last one before the coordinate, maybe outside."""
        return self.coordinate(position).apply("floor").cast("int64") + shift

    def weight(self, kind: Filter, shift: Expr, position: Expr) -> Expr:
        at = self.coordinate(position)
        distance = (at - at.apply("floor") - shift.cast("float32")).apply("abs")
        if kind.widens:
            distance *= self.ratio.apply("at_most", 1)
        slope, index = kind.slope, self.neighbour(shift, position)
        curve = constant(1) - distance if slope is None else cubic_weight(distance, slope)
        counts = distance.compare("less", kind.reach)
        if kind.excludes_outside:
            counts = counts.apply("and", self.clamped(index).compare("equal", index))
        return where(counts, curve, 0)
