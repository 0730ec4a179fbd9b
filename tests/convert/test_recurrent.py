"""Sequence LSTMs and RNNs in each of their forms, against LiteRT from a zero state."""

import numpy as np
import pytest

import netweld
from netweld.errors import UnsupportedError
from tests.cases.flatbuffer_models import RELU6, TANH, Net, random_inputs, run_litert
from tests.convert.test_models import converted, count, run_converted
from tests.oracle import assert_agrees

BATCH, FEATURES, CELLS = 2, 4, 6
INPUT = {"dtype": "int8", "scale": 0.03, "zero": 9}
OUTPUT = {"dtype": "int8", "scale": 1 / 127, "zero": -3}


class Layers:
    """`arithmetic` is "float", "dynamic range" or "int8"."""

    def __init__(self, arithmetic="float", times=14, time_major=False):
        self.net, self.arithmetic, self.time_major = Net(), arithmetic, time_major
        self.is_int8 = arithmetic == "int8"
        self.leading = (times, BATCH) if time_major else (BATCH, times)
        self.x = self.net.input(*self.leading, FEATURES, **INPUT if self.is_int8 else {})

    def numbers(self, shape, dtype, scale, mean=0.0):
        real = self.net.random.normal(mean, 0.5, shape)
        if self.arithmetic == "float" or (dtype != "int8" and not self.is_int8):
            return self.net.constant(real)
        limits = np.iinfo(dtype)
        return self.net.constant(np.clip(real / scale, -limits.max, limits.max), dtype, scale=scale)

    def matrix(self, *shape):
        return self.numbers(shape, "int8", 0.01)

    def state(self, size, **fields):
        return self.net.tensor([BATCH, size], isVariable=True, **fields if self.is_int8 else {})

    def cell(self, features):
        """The 17 tensors of one direction, its states and its norms."""
        gates = [gate > 0 or "coupled" not in features for gate in range(4)]
        size = 3 if "projection" in features else CELLS
        recurrent = (CELLS,) if "diagonal" in features else (CELLS, size)
        bias_scale = 2**-20 if "norm" in features else 0.01 * INPUT["scale"]
        peephole_type = "int16" if self.is_int8 else "int8"

        def each(make, wanted=True):
            return [make() if present and wanted else None for present in gates]

        peepholes = each(lambda: self.numbers(CELLS, peephole_type, 0.01), "peephole" in features)
        # Biases that keep the gates open let the cell grow to its clip.
        biases = each(lambda: self.numbers(CELLS, "int32", bias_scale, mean=1.5))
        projection = [None, None]
        if "projection" in features:
            projection = [self.matrix(size, CELLS), self.numbers(size, "int32", 0.01 / 127)]
        tensors = each(lambda: self.matrix(CELLS, FEATURES)) + each(lambda: self.matrix(*recurrent))
        tensors += [*peepholes[:2], peepholes[3], *biases, *projection]
        states = [self.state(size, **OUTPUT), self.state(CELLS, dtype="int16", scale=2**-11)]
        return (
            tensors,
            states,
            each(lambda: self.numbers(CELLS, "int16", 2**-10), "norm" in features),
        )

    def lstm(self, features="", activation=TANH, **options):
        tensors, states, norms = self.cell(features)
        options |= {"timeMajor": self.time_major, "fusedActivationFunction": activation}
        options["diagonalRecurrentTensors"] = "diagonal" in features
        inputs, out = [self.x, *tensors, *states, *norms], OUTPUT if self.is_int8 else None
        y = self.net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, out=out, **options)
        if self.is_int8:
            sums = [self.net.tensor(dtype="int16", scale=2**-11) for _ in range(4)]
            self.net.graph.operators[-1].intermediates = [*sums, self.net.tensor(**OUTPUT)]
        return [y]

    def second_input(self):
        return self.net.input(*self.leading, FEATURES)

    def both_ways(self, op_type, inputs, merge, activation=TANH):
        options = {"timeMajor": self.time_major, "fusedActivationFunction": activation}
        return self.net.op(op_type, *inputs, count=2 - merge, mergeOutputs=merge, **options)

    def bidirectional_lstm(self, features="", merge=False):
        (forward, first, _), (backward, second, _) = self.cell(features), self.cell(features)
        extra = [self.matrix(CELLS, FEATURES) if "weights" in features else None for _ in range(8)]
        auxiliary = self.second_input() if "auxiliary" in features else None
        inputs = [self.x, *forward, *backward, *first, *second, auxiliary, *extra]
        return self.both_ways("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, merge)

    def rnn_cell(self):
        matrices = self.matrix(CELLS, FEATURES), self.matrix(CELLS, CELLS)
        return [*matrices, self.net.weights(CELLS), self.state(CELLS)]

    def rnn(self, activation=RELU6):
        options = {"timeMajor": self.time_major, "fusedActivationFunction": activation}
        return [self.net.op("UNIDIRECTIONAL_SEQUENCE_RNN", self.x, *self.rnn_cell(), **options)]

    def bidirectional_rnn(self):
        extra = [self.second_input(), self.matrix(CELLS, FEATURES), self.matrix(CELLS, FEATURES)]
        inputs = [self.x, *self.rnn_cell(), *self.rnn_cell(), *extra]
        return self.both_ways("BIDIRECTIONAL_SEQUENCE_RNN", inputs, merge=True)


def both_engines(data, inputs):
    session = netweld.compile(data, threads=1)
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    return run_converted(data, inputs), session.run(None, feeds)


@pytest.mark.parametrize("time_major", [False, True])
def test_float(time_major):
    m = Layers(time_major=time_major)
    outputs = [
        *m.lstm(),
        *m.lstm(cellClip=2.0),
        *m.lstm("coupled peephole", RELU6),
        *m.lstm("peephole projection norm", projClip=0.8),
        *m.lstm("diagonal"),
        *m.bidirectional_lstm(merge=time_major),  # batch-major, LiteRT overruns its state
        *m.bidirectional_lstm("auxiliary projection"),
        *m.bidirectional_lstm("auxiliary weights"),
        *m.rnn(),
        *m.bidirectional_rnn(),
    ]
    data = m.net.finish(*outputs)
    inputs = random_inputs(data)
    for actual in both_engines(data, inputs):
        assert_agrees(actual, run_litert(data, inputs))


def test_dynamic_range():
    m = Layers("dynamic range", times=3)
    asymmetric = m.lstm("peephole projection", asymmetricQuantizeInputs=True)
    data = m.net.finish(*m.lstm(), *asymmetric, *m.rnn())
    inputs = random_inputs(data)
    for actual in both_engines(data, inputs):
        assert_agrees(actual, run_litert(data, inputs))


@pytest.mark.parametrize("times", [1, 14])
def test_int8(times):
    m = Layers("int8", times)
    forms = m.lstm(), m.lstm("coupled peephole", cellClip=2.0), m.lstm("projection"), m.lstm("norm")
    data = m.net.finish(*(y for (y,) in forms))
    inputs = random_inputs(data)
    for outputs in both_engines(data, inputs):
        for actual, expected in zip(outputs, run_litert(data, inputs), strict=True):
            assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(("times", "clip", "ops"), [(14, 0.0, 1), (10, 10.0, 1), (11, 10.0, 0)])
def test_onnx_has_the_op_unless_the_cell_can_reach_its_clip(times, clip, ops):
    m = Layers(times=times)
    assert count(m.net.finish(*m.lstm(cellClip=clip)), "LSTM") == ops


def test_open_length_and_every_run_from_zero():
    m = Layers()
    m.net.graph.tensors[m.x].shapeSignature = [BATCH, -1, FEATURES]
    data = m.net.finish(*m.lstm(), *m.lstm(cellClip=2.0))
    session = netweld.compile(data, threads=1)
    for times in (1, 20, 20):
        inputs = random_inputs(data, [(BATCH, times, FEATURES)])
        assert_agrees(session.run(None, {"t0": inputs[0]}), run_litert(data, inputs))


def test_a_shared_state_is_refused():
    m = Layers()
    cell = m.rnn_cell()
    data = m.net.finish(*(m.net.op("UNIDIRECTIONAL_SEQUENCE_RNN", m.x, *cell) for _ in range(2)))
    with pytest.raises(UnsupportedError, match="shares its state"):
        converted(data)
