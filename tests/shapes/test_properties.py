"""Generated models, the traps and ONNX's own node tests, against real tensors."""

import random
import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import numpy_helper

from netweld import dims, evaluate
from netweld.errors import ModelError
from netweld.shapes import infer
from tests.cases.traps import TRAPS
from tests.shapes.checking import Inferred, check_against_ort, tensor_recorder
from tests.shapes.programs import layer_program, shape_program


@pytest.mark.parametrize("batch", range(4))
def test_shape_programs_equal_onnx_runtime(batch):
    checked = 0
    for seed in range(30 * batch, 30 * batch + 30):
        rng = random.Random(seed)
        model = shape_program(seed)
        record, inferred = tensor_recorder(model), Inferred(model, assume_equal=seed % 2 == 1)
        for top in (1, 3, 3, 12, 12, 40):
            shape = [rng.randint(0, top) for _ in range(3)]
            checked += inferred.check(record({"x": np.zeros(shape, np.float32)}))
    assert checked > 5000


def _ordinary_run(model, shape):
    """Every tensor, unless the model fails or meets a case outside the specification."""
    try:
        arrays = tensor_recorder(model)({"x": np.zeros(shape, np.float32)})
    except Exception:
        return None
    # ONNX Runtime checks little about empty tensors, and lets a pool's window overhang.
    pooled = [arrays[node.input[0]] for node in model.graph.node if "Pool" in node.op_type]
    if any(array.size == 0 for array in arrays.values()):
        return None
    return None if any(min(array.shape[2:]) < 5 for array in pooled) else arrays


@pytest.mark.parametrize("is_static", [False, True])
def test_layer_programs_equal_onnx_runtime(is_static):
    checked = 0
    for seed in range(250):
        rng = random.Random(seed)
        side = rng.randint(1, 16)
        shape = (rng.randint(1, 2), 4, side, rng.choice([side, rng.randint(1, 16)]))
        model = layer_program(seed, shape) if is_static else layer_program(seed)
        if arrays := _ordinary_run(model, shape):
            checked += sum(Inferred(model, assume_equal=on).check(arrays) for on in (False, True))
    assert checked > 2000


@pytest.mark.parametrize("name", [name for name, trap in TRAPS.items() if trap.oracle != "none"])
def test_no_formula_is_wrong_on_a_trap(name):
    model, feeds_list = TRAPS[name]()
    if TRAPS[name].oracle != "reference":
        check_against_ort(model, feeds_list)
        return
    for feeds in feeds_list:
        names = (output.name for output in model.graph.output)
        arrays = feeds | dict(zip(names, evaluate.run_model(model, feeds), strict=True))
        assert all(Inferred(model, assume_equal=on).check(arrays) for on in (False, True))


def _as_array(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def _with_named_dims(model, feeds):
    """Short vectors after the first input become constants, and all other dims symbols."""
    for index, value in enumerate(list(model.graph.inputs)):
        array = feeds[value.name]
        if not isinstance(array, np.ndarray):
            continue
        if index and array.ndim < 2 and array.size <= 16 and array.dtype.kind in "if":
            value.const_value = ir.Tensor(array, name=value.name)
            model.graph.inputs.remove(value)
            model.graph.register_initializer(value)
        else:
            value.shape = ir.Shape([f"d{index}_{axis}" for axis in range(array.ndim)])


def test_no_formula_is_wrong_on_the_node_tests_of_onnx():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if "_expanded" not in case.name]
    solved = total = 0
    for case in cases:
        inputs, outputs = (list(map(_as_array, items)) for items in case.data_sets[0])
        model = ir.from_proto(case.model)
        feeds = dict(zip((value.name for value in model.graph.inputs), inputs, strict=False))
        for is_symbolic in (False, True):
            if is_symbolic:
                _with_named_dims(model, feeds)
            try:
                shapes = infer(model)
            except ModelError as error:
                pytest.fail(f"{case.name}: {error}")
            env = {
                str(size): length
                for value in model.graph.inputs
                if shapes.of(value).shape
                for size, length in zip(
                    shapes.of(value).shape, feeds[value.name].shape, strict=True
                )
            }
            assert all(constraint.holds(env) for constraint in shapes.constraints), case.name
            for value, array in zip(model.graph.outputs, outputs, strict=True):
                shape = shapes.of(value).shape
                total += 1
                if shape is not None and all(dims.symbols(size) <= env.keys() for size in shape):
                    assert tuple(map(dims.Evaluator(env), shape)) == array.shape, case.name
                    solved += 1
    assert solved > 0.75 * total
