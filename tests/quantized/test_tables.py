"""Chains of elementwise ops on codes become tables, which hold what the ops would compute."""

import numpy as np
import pytest

import netweld
from tests.cases.nets import Net
from tests.codegen.targets import ISAS, running
from tests.oracle import run_ort


class Chains(Net):
    def grid(self, scale, zero, dtype):
        return self.floats(scale), self.constant(zero, dtype)

    def real(self, dtype, *dims):
        def every_code(shape):
            return np.resize(self.rng.permutation(256).astype(np.uint8), shape).view(dtype)

        codes = self.input(*dims, dtype=dtype, draw=every_code)
        return self.op("DequantizeLinear", codes, *self.grid(0.031, 70, dtype))

    def rounded(self, x):
        grid = self.grid(0.0043, 3, "uint8")
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *grid), *grid)

    def coded(self, x, dtype="uint8"):
        return self.op("QuantizeLinear", x, *self.grid(0.0213, 17, dtype))

    def gate(self, x):
        return self.op("Mul", x, self.rounded(self.op("Sigmoid", x)))


def tables_in(net, *outputs):
    model, feeds = net.model(*outputs), net.feeds()
    session = netweld.compile(model, threads=1)
    for ours, theirs in zip(session.run(None, feeds), run_ort(model, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-6, strict=True)
    return session.summary.op_counts.get("Table", 0)


@pytest.mark.parametrize("isa", [name for name in ISAS if "vnni" not in name and "dot" not in name])
def test_every_code_finds_its_entry(isa):
    net = Chains()
    outputs = [
        net.coded(net.gate(net.real("uint8", 3, 87)), "int8"),
        net.coded(net.op("Elu", net.real("int8", 277))),
        net.coded(net.op("Tanh", net.real("int8"))),
    ]
    with running(isa):
        assert tables_in(net, *outputs) == 3


def with_a_reader_between(net):
    gate = net.rounded(net.op("Neg", x := net.op("Tanh", net.real("uint8", 256))))
    return net.coded(net.op("Mul", x, gate)), x


def with_two_sources(net):
    return [net.coded(net.op("Max", net.real("uint8", 256), net.real("uint8", 256)))]


def with_a_constant_per_channel(net):
    return [net.coded(net.op("Max", net.real("uint8", 256), net.weights(256)))]


def with_a_constant_that_adds_an_axis(net):
    return [net.coded(net.op("Max", net.real("uint8"), net.weights(1)))]


def with_wide_codes(net):
    return [net.coded(net.op("LeakyRelu", net.real("uint8", 256)), "int16")]


def with_cheap_ops(net):
    return [net.coded(net.op("Relu", net.real("uint8", 256)))]


@pytest.mark.parametrize(
    "chain",
    [
        with_a_reader_between,
        with_two_sources,
        with_a_constant_per_channel,
        with_a_constant_that_adds_an_axis,
        with_wide_codes,
        with_cheap_ops,
    ],
)
def test_other_chains_are_computed(chain):
    net = Chains()
    assert tables_in(net, *chain(net)) == 0
