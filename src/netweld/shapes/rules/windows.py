"""Convolutions and pools: ops that slide a window."""

from dataclasses import dataclass

from netweld import dims
from netweld.dims import Size
from netweld.shapes.facts import Fact, Shape
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    """The geometry along one spatial axis."""

    kernel: Size
    stride: int
    dilation: int
    before: int
    after: int
    auto_pad: str

    @property
    def extent(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def keeps_size(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def slack(self, size: Size) -> Size:
        """How far the window can move."""
        return size + self.before + self.after - self.extent


def _per_axis(site: Site, name: str, count: int, least: int) -> list[int]:
    numbers = list(site.attribute(name) or [least] * count)
    if len(numbers) != count:
        site.fail(f"its {name} {numbers} must have {count} entries")
    if min(numbers, default=least) < least:
        site.fail(f"its {name} {numbers} must be at least {least}")
    return numbers


def windows(site: Site, kernel: Shape) -> list[Window]:
    count = len(kernel)
    auto_pad = site.attribute("auto_pad") or "NOTSET"
    site.check(auto_pad in _AUTO_PADS, f"its auto_pad {auto_pad!r} is not one of {_AUTO_PADS}")
    strides, dilations = (_per_axis(site, name, count, 1) for name in ("strides", "dilations"))
    pads = _per_axis(site, "pads", 2 * count, 0) if auto_pad == "NOTSET" else [0] * 2 * count
    for size in kernel:
        site.require_at_least(size, 1, "the size of its kernel")
    return [
        Window(size, strides[axis], dilations[axis], pads[axis], pads[count + axis], auto_pad)
        for axis, size in enumerate(kernel)
    ]


def _operands(site: Site, weight_index: int) -> tuple[Shape, Shape, int]:
    """The input's shape, the weight's shape and the number of groups."""
    stated = site.attribute("kernel_shape")
    known = [shape for n in (0, weight_index) if (shape := site.fact(n).shape) is not None]
    if not known and not stated:
        raise Unknown
    rank = len(known[0]) if known else len(stated) + 2
    site.check(rank >= 3, f"its input and weight have rank {rank}, but need rank 3 or more")
    shape, weight = site.shape(rank=rank), site.shape(weight_index, rank=rank)
    if stated:
        pairs = zip(_per_axis(site, "kernel_shape", rank - 2, 1), weight[2:], strict=True)
        weight = (
            *weight[:2],
            *(site.unify(*pair, "kernel_shape and the weight") for pair in pairs),
        )
    groups = site.attribute("group", 1)
    site.check(groups > 0, f"its group is {groups}")
    site.divide(weight[0], groups, "the first size of its weight")
    return shape, weight, groups


def _with_bias(site: Site, index: int, channels: Size) -> Size:
    if site.optional(index) is None:
        return channels
    return site.unify(channels, site.shape(index, rank=1)[0], "the output channels and the bias")


# Where each kind of convolution has its weight and its bias.
_CONVOLUTIONS = {"Conv": (1, 2), "ConvInteger": (1, 4), "QLinearConv": (3, 8), "DeformConv": (1, 3)}


@rule(*_CONVOLUTIONS)
def convolution(site: Site) -> Fact:
    weight_index, bias_index = _CONVOLUTIONS[site.node.op_type]
    shape, weight, groups = _operands(site, weight_index)
    site.unify(shape[1], weight[1] * groups, "the channels of the input and of the weight")
    spatial = []
    for size, window in zip(shape[2:], windows(site, weight[2:]), strict=True):
        if window.keeps_size:
            site.require_at_least(size, 1, "each spatial size")
            spatial.append(dims.ceil_div(size, window.stride))
        else:
            padded = size + window.before + window.after
            site.require_at_least(padded, window.extent, "for the kernel to fit, the padded size")
            spatial.append(window.slack(size) // window.stride + 1)
    return site.tensor((shape[0], _with_bias(site, bias_index, weight[0]), *spatial))


@rule("ConvTranspose")
def transposed_convolution(site: Site) -> Fact:
    shape, weight, groups = _operands(site, 1)
    site.unify(shape[1], weight[0], "the channels of the input and of the weight")
    count = len(shape) - 2
    extras = _per_axis(site, "output_padding", count, 0)
    spatial = []
    for size, window, extra in zip(shape[2:], windows(site, weight[2:]), extras, strict=True):
        site.require_at_least(size, 1, "each spatial size")
        full = (size - 1) * window.stride + window.extent + extra
        if window.keeps_size:
            # ONNX Runtime only ever crops, even where that falls short of size * stride.
            asked = size * window.stride
            spatial.append(site.disputed(site.known.minimum(full, asked), asked))
        else:
            spatial.append(full - window.before - window.after)
    if stated := site.attribute("output_shape"):
        site.check(len(stated) in (count, count + 2), f"its output_shape must have {count} entries")
        spatial = list(stated[-count:])
    for size in spatial:
        site.require_at_least(size, 1, "each spatial size of its output")
    return site.tensor((shape[0], _with_bias(site, 2, weight[1] * groups), *spatial))


def _pool_windows(site: Site) -> tuple[Shape, list[Window]]:
    kernel = tuple(site.attribute("kernel_shape", ()))
    site.check(kernel, "its kernel_shape is empty")
    return site.shape(rank=len(kernel) + 2), windows(site, kernel)


@rule("MaxPool", "AveragePool", "LpPool")
def pool(site: Site) -> list[Fact]:
    shape, geometry = _pool_windows(site)
    spatial = [_pooled(site, *pair) for pair in zip(shape[2:], geometry, strict=True)]
    return [site.tensor((*shape[:2], *spatial), output=n) for n in range(len(site.node.outputs))]


def _pooled(site: Site, size: Size, window: Window) -> Size:
    site.require_at_least(size, 1, "each spatial size")
    stride, slack = window.stride, window.slack(size)
    if window.keeps_size:
        # ONNX Runtime leaves the dilation out of its pads, and so gives fewer windows.
        count = dims.ceil_div(size, stride)
        return site.disputed(count, count + (window.kernel - window.extent) // stride)
    if site.attribute("ceil_mode", 0):
        return _pooled_rounding_up(site, size, window)
    if isinstance(slack, int) and -2 * stride < slack < 0:
        # ONNX Runtime rounds towards zero, so a window that overhangs may still count.
        return site.disputed(1 - -slack // stride, max(slack // stride + 1, 0))
    if not site.known.at_least(slack, 0) and (
        isinstance(slack, int) or not site.assume("at_least", slack, 0)
    ):
        padded = size + window.before + window.after
        site.require_at_least(padded, window.extent, "for the kernel to fit, the padded size")
    return slack // stride + 1


def _pooled_rounding_up(site: Site, size: Size, window: Window) -> Size:
    stride, slack = window.stride, window.slack(size)
    plain = dims.ceil_div(slack, stride) + 1
    # Runtimes drop a last window that starts past the input. Only opset 22 says so.
    overhang = window.after - window.extent + stride
    assert isinstance(overhang, int)
    kept = dims.ceil_div(slack - min(max(overhang, 0), stride), stride) + 1
    if window.auto_pad == "VALID":
        return site.disputed(kept, slack // stride + 1)
    return kept if site.opset >= 22 else site.disputed(kept, plain)


@rule("MaxUnpool")
def max_unpool(site: Site) -> Fact:
    shape, geometry = _pool_windows(site)
    stated = site.sizes(2, rank=len(shape))
    if stated is not None:
        site.check(len(stated) == len(shape), f"its output_shape must have {len(shape)} entries")
        return site.tensor(stated)
    spatial = [
        (size - 1) * window.stride + window.kernel - window.before - window.after
        for size, window in zip(shape[2:], geometry, strict=True)
    ]
    return site.tensor((*shape[:2], *spatial))


@rule("Col2Im")
def columns_to_image(site: Site) -> Fact:
    batch, rows, _ = site.shape(rank=3)
    image, block = site.sizes(1) or (), site.sizes(2) or ()
    site.check(len(image) == len(block), "its image_shape and block_shape differ in length")
    kernel = tuple(site.fresh() if size is None else size for size in block)
    windows(site, kernel)
    channels = None if None in block else site.divide(rows, site.count(kernel), "its second size")
    return site.tensor((batch, channels, *image))
