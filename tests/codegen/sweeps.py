"""Draws small graphs at random, with sizes on both sides of every tile."""

import random
import zlib

from tests.cases.nets import Net

FAMILIES = {}
LENGTHS = (*range(1, 19), 23, 24, 25, 27, 28, 29, 31, 32, 33, 47, 57)
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 80, 96, 130)


def family(build):
    assert build.__name__ not in FAMILIES, f"two families are called {build.__name__}"
    FAMILIES[build.__name__] = build
    return build


class Sweep(Net):
    """Odd seeds have symbolic sizes, and run at several."""

    def __init__(self, name, seed):
        super().__init__([zlib.crc32(name.encode()), seed])
        self.random = random.Random(f"{name} {seed}")
        self.symbolic, self.ranges, self.tolerance = seed % 2 == 1, {}, 1e-5
        outputs = FAMILIES[name](self)
        self.proto = self.model(*([outputs] if isinstance(outputs, str) else outputs))

    def all_feeds(self):
        yield self.feeds({name: min(sizes) for name, sizes in self.ranges.items()})
        for _ in range(5 if self.ranges else 0):
            yield self.feeds({name: self.pick(*sizes) for name, sizes in self.ranges.items()})

    def pick(self, *options):
        return self.random.choice(options)

    def several(self, count, *options):
        return [self.pick(*options) for _ in range(count)]

    def size(self, options=LENGTHS, least=1):
        sizes = [size + least - 1 for size in options]
        if not self.symbolic or self.random.random() < 0.15:
            return self.pick(*sizes)
        self.ranges[name := f"n{len(self.ranges)}"] = sizes
        return name

    def channels(self, most=130):
        return self.pick(*(count for count in CHANNELS if count <= most))

    def image(self, channels, least=(1, 1), lengths=LENGTHS):
        lengths = lengths if len(least) < 3 else LENGTHS[:9]
        self.dims = [self.size((1, 1, 2, 3)), channels, *(self.size(lengths, n) for n in least)]
        return self.input(*self.dims)

    def blocked(self, x, channels, rank=2):
        """The same size of tensor, from a convolution and so in blocks."""
        return self.conv(x, channels, 1, *[1] * rank, group=channels)

    def either_layout(self, channels, least=(1, 1)):
        x = self.image(channels, least)
        return self.blocked(x, channels, len(least)) if self.pick(0, 1, 1) else x

    def window(self, rank, sizes=(1, 2, 3, 3, 3, 5), dilated=True):
        """Attributes, and the least input that they fit."""
        kernel, strides = self.several(rank, *sizes), self.several(rank, 1, 1, 1, 2, 2, 3)
        attributes = {"kernel_shape": kernel, "strides": strides}
        if self.pick(0, 0, 0, 1):
            attributes["auto_pad"] = mode = self.pick("SAME_UPPER", "SAME_LOWER", "VALID")
            if mode != "VALID":
                # Runtimes differ on strides that skip input, where the padding would be negative.
                attributes["strides"] = list(map(min, strides, kernel))
            return attributes, kernel if mode == "VALID" else [1] * rank
        dilations = self.several(rank, 1, 1, 1, 2, 3) if dilated else [1] * rank
        pads = [self.random.randrange(size) for size in kernel * 2]
        spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
        least = [max(span - pads[a] - pads[a + rank], 1) for a, span in enumerate(spans)]
        return attributes | {"pads": pads, "dilations": dilations}, least

    def epilogue(self, y, channels, rank):
        kind = self.pick("None", "None", "Relu", "Clip", "HardSwish", "PRelu", "SiLU")
        if kind == "PRelu":
            return self.op(kind, y, self.weights(channels, *[1] * rank))
        return (
            self.op("Mul", y, self.op("Sigmoid", y)) if kind == "SiLU" else self.activation(y, kind)
        )

    def convolution(self, groups, inputs, outputs, rank=None, **window):
        rank = rank or self.pick(1, 2, 2, 2, 3)
        attributes, least = self.window(rank, **window)
        x, kernel = self.either_layout(groups * inputs, least), attributes["kernel_shape"]
        y = self.conv(
            x,
            groups * outputs,
            inputs,
            *kernel,
            group=groups,
            bias=self.pick(0, 1, 1),
            **attributes,
        )
        return self.epilogue(y, groups * outputs, rank)
