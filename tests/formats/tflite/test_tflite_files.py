"""TFLite and Circle files survive loading and saving, and bad ones are refused."""

import io
import zipfile

import numpy as np
import pytest

from netweld import convert, formats
from netweld.errors import ModelError, NetweldError, UnsupportedError
from netweld.formats import tflite
from netweld.rewrite import rewrite
from tests.cases.flatbuffer_models import (
    Net,
    op_names,
    pack,
    plain,
    random_inputs,
    run_litert,
    tflite_schema,
    unpack,
)
from tests.oracle import assert_agrees

DIALECTS = ["tflite", "circle"]


def saved(data, dialect=None, *, optimize=False):
    model = tflite.read(data)
    if optimize:
        rewrite(model)
    return tflite.write(model, dialect or ("tflite" if data[4:8] == b"TFL3" else "circle"))


def small(dialect="tflite"):
    net = Net(dialect)
    x = net.conv(net.input(1, 4, 4, 3), net.weights(5, 1, 1, 3), net.weights(5))
    net.finish(net.op("MUL", x, net.weights(5)))
    return net


def with_everything(dialect):
    net = small(dialect)
    net.model.description = b"caf\xe9"
    net.graph.name, net.graph.debugMetadataIndex = "main", 3
    x = net.input(1, 3, open_axes=[0], name="t0", hasRank=True)
    state = net.tensor([1, 3], isVariable=True, name=None)
    scales = net.constant(np.ones((2, 1)), "float16")
    blocks = net.table("BlockwiseQuantization", scales=scales, zeroPoints=-1, blockSize=4)
    quantization = net.table(
        "QuantizationParameters",
        min=[-1.0],
        max=[1.0],
        detailsType=2 if dialect == "tflite" else 3,
        details=blocks,
    )
    packed = net.tensor([2, 4], type=17, buffer=net.buffer(b"\x21" * 4), quantization=quantization)
    words = net.tensor([1], type=5, buffer=net.buffer(b"\1\0\0\0\x0c\0\0\0\x0e\0\0\0hi"))
    variant = net.tensor(type=14, variantTensors=[net.table("VariantSubType", shape=[2], type=2)])
    net.op("Mystery", x, state, None, packed, words, variant, custom=b"\1\2\3", version=7)
    operator = net.graph.operators[-1]
    operator.intermediates = [net.tensor(scale=0.5)]
    operator.mutatingVariableInputs = [False, True, False, False, False, False]
    operator.debugMetadataIndex = 2
    net.op("BUCKETIZE", x, boundaries=[0.5, 1.5])
    net.op("STABLEHLO_IOTA")
    net.graph.operators[-1].builtinOptions2Type = 12
    net.graph.operators[-1].builtinOptions2 = net.table("StablehloIotaOptions", iotaDimension=2**40)
    net.op("WHILE", x, condSubgraphIndex=1, bodySubgraphIndex=1)
    net.tensor([7], name="unused")
    net.buffer(b"unused")
    net.model.operatorCodes.append(net.table("OperatorCode", deprecatedBuiltinCode=9))
    net.add_metadata("notes", b"text")
    net.model.metadataBuffer = [net.buffer(b"old style")]
    entries = [net.table("TensorMap", name="x", tensorIndex=x)]
    net.model.signatureDefs = [net.table("SignatureDef", signatureKey="go", inputs=entries)]
    net.start_subgraph()
    net.finish(net.input(2))
    return net


def with_zip(data):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
        archive.writestr("more.txt", "bird\n" * 50, zipfile.ZIP_DEFLATED)
    return file.getvalue()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_table_survives(dialect):
    data = with_everything(dialect).finish()
    assert plain(unpack(saved(data))) == plain(unpack(data))


def test_every_table_survives_the_other_format():
    data = with_everything("tflite").finish()
    as_circle = saved(data, "circle")
    assert plain(unpack(as_circle)) == plain(unpack(with_everything("circle").finish()))
    assert plain(unpack(saved(as_circle, "tflite"))) == plain(unpack(data))


def test_indices_follow_their_tensors_and_buffers():
    model = unpack(saved(with_everything("tflite").finish(), optimize=True))
    tensors, operator = model.subgraphs[0].tensors, model.subgraphs[0].operators[1]
    scales = tensors[tensors[operator.inputs[3]].quantization.details.scales]
    assert model.buffers[scales.buffer].data.view(np.float16).tolist() == [1, 1]
    assert tensors[operator.intermediates[0]].quantization.scale.tolist() == [0.5]
    assert model.signatureDefs[0].inputs[0].tensorIndex == operator.inputs[0]
    assert model.buffers[model.metadataBuffer[0]].data.tobytes() == b"old style"
    assert model.buffers[model.metadata[0].buffer].data.tobytes() == b"text"


def test_the_identifier_decides_the_format(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(small("circle").finish())
    assert formats.source_format(formats.load(path)) == ".circle"


def test_buffers_are_aligned():
    data = saved(with_everything("tflite").finish())
    start = np.frombuffer(data, np.uint8).ctypes.data
    arrays = [buffer.data for buffer in unpack(data).buffers if buffer.data is not None]
    assert {(array.ctypes.data - start) % 16 for array in arrays} == {0}


def test_the_appended_zip_moves_with_its_offsets():
    data = saved(with_zip(small().finish()), optimize=True)
    archive = zipfile.ZipFile(io.BytesIO(data))
    assert archive.read("labels.txt") == b"cat\ndog\n"
    assert archive.read("more.txt") == b"bird\n" * 50
    # Python forgives a zip whose offsets are all shifted; other readers do not.
    assert int.from_bytes(data[-6:-2], "little") == data.index(b"PK\1\2")


def stored_by_offset(net):
    """Moves the buffers and custom options behind the flatbuffer."""
    places = [(b, "data", "offset", "size") for b in net.model.buffers]
    places += [
        (op, "customOptions", "largeCustomOptionsOffset", "largeCustomOptionsSize")
        for op in net.graph.operators
    ]
    tail = b""
    for table, field, offset, size in places:
        if getattr(table, field) is not None:
            content = bytes(getattr(table, field))
            vars(table).update({field: None, offset: 4096 + len(tail), size: len(content)})
            tail += content + bytes(-len(content) % 16)
    return pack(net.model).ljust(4096, b"\0") + tail


@pytest.mark.parametrize("optimize", [False, True])
def test_buffers_stored_by_offset(optimize):
    data = stored_by_offset(small())
    result, inputs = saved(data, optimize=optimize), random_inputs(data)
    stored = unpack(result).buffers[1:]
    assert all(b.data is None and b.offset > 1 and b.offset % 16 == 0 for b in stored)
    assert len(stored) == (2 if optimize else 3)
    assert_agrees(run_litert(result, inputs), run_litert(data, inputs))


def test_custom_options_stored_by_offset():
    net = Net()
    net.finish(net.op("Mystery", net.input(3), custom=b"long options"))
    data = saved(stored_by_offset(net))
    operator = unpack(data).subgraphs[0].operators[0]
    assert (
        data[operator.largeCustomOptionsOffset :][: operator.largeCustomOptionsSize]
        == b"long options"
    )


def test_old_files_fill_only_the_deprecated_opcode():
    net = small()
    for code in net.model.operatorCodes:
        code.builtinCode = 0
    assert [node.op_type for node in tflite.read(net.finish()).graph] == ["CONV_2D", "MUL"]


@pytest.mark.parametrize("is_known_op", [False, True])
def test_ops_and_options_of_a_newer_schema_pass_through(is_known_op):
    net = small()
    y = net.op("RELU", net.graph.outputs[0])
    operator = net.graph.operators[-1]
    # A table of vectors, under a tag that means nothing or a table without fields.
    fields = {"offsetDims": [1, 2**40], "indexVectorDim": 8, "sliceSizes": [5, 6, 7]}
    operator.builtinOptions = net.table("StablehloGatherOptions", **fields)
    operator.builtinOptionsType = tflite_schema.BuiltinOptions.ExpOptions if is_known_op else 200
    if not is_known_op:
        vars(net.model.operatorCodes[-1]).update(builtinCode=900, deprecatedBuiltinCode=127)
    data = saved(net.finish(y), optimize=True)

    assert op_names(data) == ["CONV_2D", "RELU" if is_known_op else None]
    stored = tflite_schema.Model.GetRootAs(data).Subgraphs(0).Operators(1).BuiltinOptions()
    options = tflite_schema.StablehloGatherOptionsT.InitFromBuf(stored.Bytes, stored.Pos)
    assert {name: np.asarray(getattr(options, name)).tolist() for name in fields} == fields


def test_unsorted_ops_are_sorted():
    net = small("circle")
    data = net.finish()
    net.graph.operators.reverse()
    assert plain(unpack(saved(net.finish()))) == plain(unpack(data))


def test_a_tensor_written_twice_is_left_alone():
    net = small()
    net.op("RELU", net.graph.outputs[0])
    net.graph.operators[-1].outputs = net.graph.outputs
    data = net.finish()
    assert plain(unpack(saved(data, optimize=True))) == plain(unpack(data))


def set_field(pick, **fields):
    return lambda net: vars(pick(net)).update(fields)


def first_tensor(net):
    return net.graph.tensors[0]


def first_op(net):
    return net.graph.operators[0]


def details(name, tag):
    def change(net):
        parameters = net.table("QuantizationParameters", detailsType=tag, details=net.table(name))
        first_tensor(net).quantization = parameters

    return change


@pytest.mark.parametrize(
    ("dialect", "change", "name"),
    [
        ("circle", lambda net: net.op("INSTANCE_NORM", 0, epsilon=0.1), "op INSTANCE_NORM"),
        ("circle", lambda net: net.op("FULLY_CONNECTED", 0, weightsFormat=127), "SHUFFLED16x1"),
        ("circle", set_field(first_tensor, type=-2), "type GGML_Q4_0 of tensor 't0'"),
        ("circle", set_field(first_tensor, compressionType=1), "compression_type of tensor 't0'"),
        ("circle", details("MXQuantization", 2), "MXQuantization"),
        ("tflite", details("MultiAxisQuantization", 3), "MultiAxisQuantization"),
        ("tflite", set_field(first_tensor, type=19), "type INT2"),
        ("tflite", set_field(first_tensor, externalBuffer=70000), "external_buffer of tensor"),
        ("tflite", lambda net: net.op("FULLY_CONNECTED", 0, quantSpec=[1]), "quant_spec"),
    ],
)
def test_what_only_one_format_holds_is_kept_there_and_refused_in_the_other(dialect, change, name):
    net = small(dialect)
    change(net)
    data = net.finish()
    assert plain(unpack(saved(data))) == plain(unpack(data))
    with pytest.raises(UnsupportedError, match=name):
        saved(data, "circle" if dialect == "tflite" else "tflite")


def bad_signature(**fields):
    def change(net):
        entry = net.table("TensorMap", tensorIndex=fields.pop("tensorIndex", 0))
        net.model.signatureDefs = [net.table("SignatureDef", outputs=[entry], **fields)]

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (set_field(first_op, inputs=[0, 99, 2]), "CONV_2D op .* tensor 99, out of range"),
        (set_field(first_op, inputs=[0, -2, 2]), "tensor -2"),
        (set_field(first_op, outputs=[-1]), "tensor -1"),
        (set_field(first_op, intermediates=[99]), "tensor 99"),
        (set_field(first_op, opcodeIndex=99), "operator code 99"),
        (set_field(first_tensor, buffer=99), "tensor 't0' refers to buffer 99"),
        (set_field(lambda net: net.graph, inputs=[99]), "an input .* tensor 99"),
        (set_field(lambda net: net.graph, outputs=[99]), "an output .* tensor 99"),
        (set_field(lambda net: net.model, metadataBuffer=[99]), "buffer 99"),
        (set_field(lambda net: net.model, subgraphs=[]), "no subgraph"),
        (set_field(lambda net: net.model.buffers[1], offset=10**6, size=4), "truncated"),
        (set_field(lambda net: net.graph.tensors[1], shape=[50, 3]), "needs 600 bytes"),
        (set_field(lambda net: net.graph.tensors[1], shape=[-5, 3]), "has the shape"),
        (set_field(first_op, inputs=[5, 1, 2]), "cycle"),
        (lambda net: net.op("IF", 0, thenSubgraphIndex=9), "subgraph 9"),
        (bad_signature(tensorIndex=99), "signature .* tensor 99"),
        (bad_signature(subgraphIndex=9), "signature .* subgraph 9"),
    ],
)
def test_indices_out_of_range(change, message):
    net = small()
    change(net)
    with pytest.raises(ModelError, match=message):
        tflite.read(net.finish())


def test_truncated_files():
    model = small().finish()
    data = with_zip(model)
    # The last bytes of a flatbuffer may be padding, and without its zip a model is still whole.
    for length in [*range(len(model) - 3), *range(len(model) + 1, len(data))]:
        with pytest.raises(ModelError, match="truncated"):
            tflite.read(data[:length])


def test_damaged_files_are_read_or_refused():
    data, random = small().finish(), np.random.default_rng(0)
    refused = 0
    for _ in range(300):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.choice([0, 1, 4, 127, 255])
        try:
            convert.to_onnx(tflite.read(saved(bytes(damaged), optimize=True)))
        except NetweldError:
            refused += 1
    assert 50 < refused < 250
