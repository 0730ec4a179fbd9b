"""Small TFLite and Circle files, built and read without netweld, and LiteRT to run them."""

import flatbuffers
import numpy as np
import pytest
from circle_schema import circle

litert = pytest.importorskip("ai_edge_litert.interpreter")
tflite_schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4

_TYPES = {
    "float32": 0,
    "float16": 1,
    "int32": 2,
    "uint8": 3,
    "int64": 4,
    "bool": 6,
    "int16": 7,
    "complex64": 8,
    "int8": 9,
    "float64": 10,
    "uint32": 15,
    "uint16": 16,
}
_OPERATORS = vars(circle.BuiltinOperator.BuiltinOperator)
_OP_NAMES = {number: name for name, number in _OPERATORS.items() if isinstance(number, int)}
_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2D",
    "BATCH_MATMUL": "BatchMatMul",
    "CONV_2D": "Conv2D",
    "CONV_3D": "Conv3D",
    "CONV_3D_TRANSPOSE": "Conv3D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTM",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNN",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
    "L2_NORMALIZATION": "L2Norm",
    "L2_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    **dict.fromkeys(
        ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"),
        "Reducer",
    ),
}


def table(name, dialect="tflite", /, **fields):
    module = tflite_schema if dialect == "tflite" else getattr(circle, name)
    made = getattr(module, f"{name}T")()
    assert set(fields) <= set(vars(made)), f"{name} has {list(vars(made))}"
    vars(made).update(fields)
    return made


def pack(model, dialect="tflite"):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3" if dialect == "tflite" else b"CIR0")
    return bytes(builder.Output())


def unpack(data):
    model = tflite_schema.ModelT if data[4:8] == b"TFL3" else circle.Model.ModelT
    return model.InitFromPackedBuf(data, 0)


def plain(item):
    """Tables as dicts and lists, so that `==` compares every field."""
    if isinstance(item, np.ndarray):
        return item.tobytes()
    if isinstance(item, list):
        return [plain(element) for element in item]
    if hasattr(item, "__dict__"):
        return {name: plain(content) for name, content in vars(item).items()}
    return item


def op_names(data, subgraph=0):
    model = unpack(data)
    codes = [
        model.operatorCodes[op.opcodeIndex] for op in model.subgraphs[subgraph].operators or []
    ]
    return [
        code.customCode.decode() if code.customCode else _OP_NAMES.get(code.builtinCode)
        for code in codes
    ]


def metadata(data):
    model = unpack(data)
    return {m.name.decode(): model.buffers[m.buffer].data.tobytes() for m in model.metadata or []}


class Net:
    """Tensors are their indices. Results get no stored shape unless given one."""

    def __init__(self, dialect="tflite"):
        self.dialect = dialect
        self.random = np.random.default_rng(0)
        self.model = self.table(
            "Model", version=3, operatorCodes=[], subgraphs=[], buffers=[self.table("Buffer")]
        )
        self.start_subgraph()

    def table(self, kind, /, **fields):
        return table(kind, self.dialect, **fields)

    def start_subgraph(self):
        self.graph = self.table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def buffer(self, data):
        self.model.buffers.append(self.table("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def add_metadata(self, name, data):
        entry = self.table("Metadata", name=name, buffer=self.buffer(data))
        self.model.metadata = [*(self.model.metadata or []), entry]

    def tensor(self, shape=(), dtype="float32", scale=None, zero=0, axis=0, **fields):
        index = len(self.graph.tensors)
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            fields["quantization"] = self.table(
                "QuantizationParameters",
                scale=scales,
                zeroPoint=[zero] * len(scales),
                quantizedDimension=axis,
            )
        fields = {"name": f"t{index}", "shape": list(shape), "type": _TYPES[dtype]} | fields
        self.graph.tensors.append(self.table("Tensor", **fields))
        return index

    def input(self, *shape, open_axes=(), **fields):
        if open_axes:
            fields["shapeSignature"] = [-1 if i in open_axes else d for i, d in enumerate(shape)]
        self.graph.inputs.append(self.tensor(shape, **fields))
        return self.graph.inputs[-1]

    def constant(self, data, dtype=None, **fields):
        data = np.asarray(data)
        data = data.astype(dtype or {"f": "float32", "i": "int32"}[data.dtype.kind])
        fields = {"shape": data.shape} | fields
        return self.tensor(dtype=data.dtype.name, buffer=self.buffer(data.tobytes()), **fields)

    def weights(self, *shape):
        return self.constant(self.random.normal(size=shape))

    def half_weights(self, *shape):
        stored = self.constant(self.random.normal(size=shape), "float16")
        return self.op("DEQUANTIZE", stored, out={"shape": shape})

    def op(self, op_type, *inputs, out=None, count=None, version=1, custom=None, **options):
        """An input is a tensor, None, or a list or float that becomes a constant."""
        indices = [
            -1 if item is None else item if isinstance(item, int) else self.constant(item)
            for item in inputs
        ]
        outputs = [self.tensor(**(out or {})) for _ in range(1 if count is None else count)]
        number = _OPERATORS[op_type if custom is None else "CUSTOM"]
        code = self.table(
            "OperatorCode",
            builtinCode=number,
            deprecatedBuiltinCode=min(number, 127),
            version=version,
            customCode=None if custom is None else op_type,
        )
        operator = self.table(
            "Operator", opcodeIndex=len(self.model.operatorCodes), inputs=indices, outputs=outputs
        )
        operator.customOptions = None if custom is None else list(custom)
        if options:
            name = _OPTIONS.get(op_type, op_type.title().replace("_", "")) + "Options"
            operator.builtinOptionsType = getattr(circle.BuiltinOptions.BuiltinOptions, name)
            operator.builtinOptions = self.table(name, **options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs[0] if count is None else outputs

    def conv(self, x, weight, bias, op_type="CONV_2D", stride=1, activation=0, **options):
        axes = "DHW" if op_type == "CONV_3D" else "HW"
        options = {f"stride{axis}": stride for axis in axes} | options
        return self.op(op_type, x, weight, bias, fusedActivationFunction=activation, **options)

    def finish(self, *outputs):
        self.graph.outputs = list(outputs) or self.graph.outputs
        return pack(self.model, self.dialect)


def as_tflite(data):
    """A Circle file that uses only what both formats have, under TFLite's identifier."""
    return data[:4] + b"TFL3" + data[8:]


def interpreter(data, *, xnnpack=False, reference=False):
    """By default on LiteRT's own kernels, which work out every shape themselves."""
    kinds = litert.OpResolverType
    resolver = kinds.AUTO if xnnpack else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    resolver = kinds.BUILTIN_REF if reference else resolver
    return litert.Interpreter(
        model_content=as_tflite(data), num_threads=1, experimental_op_resolver_type=resolver
    )


def random_inputs(data, shapes=None):
    """One array for each input, of its stored shape unless `shapes` lists others."""
    random, model = np.random.default_rng(1), unpack(data)
    tensors = [model.subgraphs[0].tensors[index] for index in model.subgraphs[0].inputs]
    dtypes = {number: np.dtype(name) for name, number in _TYPES.items()}
    arrays = []
    for position, tensor in enumerate(tensors):
        shape, dtype = shapes[position] if shapes else tensor.shape, dtypes[tensor.type]
        spread = 1 if dtype.kind == "f" else 40
        arrays.append(np.array(random.normal(size=tuple(shape)) * spread).astype(dtype))
    return arrays


def run_litert(data, inputs, **kernels):
    engine = interpreter(data, **kernels)
    indices = [detail["index"] for detail in engine.get_input_details()]
    for index, array in zip(indices, inputs, strict=True):
        engine.resize_tensor_input(index, array.shape)
    engine.allocate_tensors()
    for index, array in zip(indices, inputs, strict=True):
        engine.set_tensor(index, array)
    engine.invoke()
    return [engine.get_tensor(detail["index"]) for detail in engine.get_output_details()]
