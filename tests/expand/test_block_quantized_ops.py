import numpy as np
import onnx_ir as ir
import pytest

from netweld import formats
from netweld.expand.ops.block_quantization import INTEGER_ACTIVATIONS
from netweld.rewrite import rewrite
from tests.cases.building import Data, i64
from tests.expand.harness import Fed, Node, check, model_of

r = Data("blocks")


def random_bytes(*shape):
    return r.rng.integers(0, 256, shape).astype(np.uint8)


def matmul(bits, depth, *rest, fed=False, **options):
    blocks = -(-depth // 16)
    data, sizes = random_bytes(5, blocks, 2 * bits), {"K": depth, "N": 5, "block_size": 16}
    inputs = Fed(r(2, 3, depth), "n t"), Fed(data) if fed else data, r(5, blocks)
    return Node("MatMulNBits", *inputs, *rest, bits=bits, **sizes, **options)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_products(bits):
    zeros = random_bytes(5, -(-3 * bits // 8))
    check(
        matmul(bits, 32),
        matmul(bits, 48, zeros, None, r(5)),
        matmul(bits, 41, zeros.ravel()),
        opset=11,
    )
    check(matmul(bits, 41, zeros, fed=True), native=False)


def test_rarer_products():
    groups, x = np.int32(r.rng.permutation(48) // 16), Fed(r(3, 7), "n")
    codes = {"K": 7, "N": 5, "block_size": 16}
    check(
        matmul(4, 48, 8 + r(5, 3)),
        matmul(4, 48, None, groups),
        Node("MatMulNBits", x, random_bytes(0, 1, 8), r(0, 1), None, None, r(5), **codes),
        *(Node("MatMulBnb4", x, random_bytes(18), r(3), quant_type=n, **codes) for n in (0, 1)),
    )


def test_tables():
    def gather(data, indices, *rest, **options):
        indices = Fed(indices, "n" if np.ndim(indices) else "")
        return Node("GatherBlockQuantized", data, indices, *rest, block_size=16, **options)

    def nibbles(dtype, *shape):
        return (random_bytes(*shape) % 8).astype(dtype.numpy())

    rows, signed, unsigned = i64([[0, 5, -1], [6, -7, 2]]), ir.DataType.INT4, ir.DataType.UINT4
    check(
        gather(random_bytes(6, 24), rows, r(6, 3)),
        gather(random_bytes(6, 24), np.int32(rows), r(6, 3), random_bytes(6, 2)),
        gather(random_bytes(6, 40), rows, r(6, 3), random_bytes(6, 3), bits=8),
        gather(random_bytes(6, 8), i64(3), r(6, 2), bits=2),
        gather(nibbles(signed, 6, 40), rows, r(6, 3)),
        gather(
            nibbles(unsigned, 32, 6),
            rows,
            r(2, 6),
            nibbles(unsigned, 2, 6),
            gather_axis=1,
            quantize_axis=0,
        ),
        opset=21,
    )


@pytest.mark.parametrize("level", [0, 4])
def test_weights_reach_the_compiler_packed_and_with_their_accuracy_level(level):
    model = formats.load(model_of([matmul(4, 32, accuracy_level=level)])[0])
    rewrite(model, for_compiler=True, skip=["fold_constants"])
    (node,) = (node for node in model.graph if node.op_type == "DequantizeLinear")
    weights = node.inputs[0].const_value
    assert (weights.dtype, weights.nbytes) == (ir.DataType.UINT4, 5 * 32 // 2)
    assert (INTEGER_ACTIVATIONS in node.metadata_props) == (level == 4)
