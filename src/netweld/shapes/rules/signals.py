"""Recurrent layers and Fourier transforms."""

import onnx_ir as ir

from netweld.dims import Size
from netweld.shapes.facts import Fact
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown
from netweld.shapes.rules.elementwise import dtype_attribute


@rule("RNN", "GRU", "LSTM")
def recurrent(site: Site) -> list[Fact]:
    batch_first = site.attribute("layout", 0)
    steps, batch, features = site.shape(rank=3)
    if batch_first:
        steps, batch = batch, steps
    site.unify(features, site.shape(1, rank=3)[2], "the features of the input and of the weight")
    hidden = site.shape(2, rank=3)[2]
    hidden = site.unify(hidden, site.attribute("hidden_size", hidden), "the hidden sizes")
    ways = 2 if site.attribute("direction") == "bidirectional" else 1
    if site.optional(5):
        batch = site.unify(batch, site.shape(5, rank=3)[0 if batch_first else 1], "the batch sizes")
    every = (batch, steps, ways, hidden) if batch_first else (steps, ways, batch, hidden)
    last = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    return [site.tensor(every), site.tensor(last), site.tensor(last)]


def _bins(length: Size | None, one_sided: bool) -> Size | None:
    return length // 2 + 1 if length is not None and one_sided else length


@rule("DFT")
def fourier(site: Site) -> Fact:
    shape = site.shape(min_rank=2)
    given_length, given_axis = site.optional(1), site.optional(2)
    axis = given_axis.single if given_axis else site.attribute("axis", 1 if site.opset < 20 else -2)
    if not isinstance(axis, int):
        raise Unknown(len(shape))
    axis = site.axis(axis, len(shape))
    site.check(axis < len(shape) - 1, "its axis is the one that holds real and imaginary parts")
    one_sided = site.attribute("onesided", 0)
    if one_sided and site.attribute("inverse", 0):
        length, parts = given_length.single if given_length else 2 * (shape[axis] - 1), 1
    else:
        length, parts = _bins(given_length.single if given_length else shape[axis], one_sided), 2
    return site.tensor((*shape[:axis], length, *shape[axis + 1 : -1], parts))


@rule("STFT")
def short_time_fourier(site: Site) -> Fact:
    batch, samples, *_ = site.shape(min_rank=2)
    step, given_length = site.fact(1).single, site.optional(3)
    length = given_length.single if given_length else None
    if site.optional(2):
        (length,) = site.shape(2, rank=1)
    frames = None
    if step is not None and length is not None:
        site.require_at_least(step, 1, "its frame_step")
        site.require_at_least(samples, length, "the length of the signal")
        frames = (samples - length) // step + 1
    return site.tensor((batch, frames, _bins(length, site.attribute("onesided", 1)), 2))


@rule("HannWindow", "HammingWindow", "BlackmanWindow")
def window(site: Site) -> Fact:
    dtype = dtype_attribute(site, "output_datatype") or ir.DataType.FLOAT
    return site.tensor([site.fact().single], dtype=dtype)


@rule("MelWeightMatrix")
def mel_weights(site: Site) -> Fact:
    dtype = dtype_attribute(site, "output_datatype") or ir.DataType.FLOAT
    return site.tensor([_bins(site.fact(1).single, True), site.fact().single], dtype=dtype)
