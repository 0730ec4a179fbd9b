"""Fixing or renaming the dims of a model's inputs."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from numbers import Integral

import onnx_ir as ir

from netweld.errors import InputError
from netweld.graph.edit import set_dims
from netweld.shapes.sizes.symbols import real_name

InputShapes = Mapping[str, Sequence[int | str | None]]

_NUMBER = re.compile(r"[+-]?[0-9]{1,30}")
# An x separates dims only beside a digit, so that "1x3xHxW" has four and "max_len" has one.
_TIMES_BESIDE_NUMBER = re.compile(r"(^|[xX])-?[0-9]+[xX]|[xX]-?[0-9]+$")


def parse_input_shape_flags(flags: Iterable[str] | None) -> dict[str, list[int | str]]:
    """`x:1,3,224,224`, `x:1x3x224x224` or `x:batch,3,h,w`. Without a name, the key is ""."""
    shapes: dict[str, list[int | str]] = {}
    for flag in flags or ():
        separator = "=" if "=" in flag.rpartition(":")[2] else ":"
        name, _, text = flag.strip().rpartition(separator)
        if name in shapes:
            raise InputError(f"the shape of {name or 'the input'!r} is given twice")
        shapes[name] = [_parse_dim(word.strip(), flag) for word in _words(text)]
    return shapes


def _words(text: str) -> list[str]:
    text = text.strip().removeprefix("[").removesuffix("]").removeprefix("(").removesuffix(")")
    text = text.replace("\N{MULTIPLICATION SIGN}", ",")
    if "," in text:
        return text.removesuffix(",").split(",")
    packed = text.replace(" ", "")
    if _TIMES_BESIDE_NUMBER.search(packed):
        return re.split("x" if "x" in packed else "X", packed)
    return text.split()


def _parse_dim(word: str, flag: str) -> int | str:
    if _NUMBER.fullmatch(word):
        return int(word)
    if word != "?" and not re.fullmatch(r"[^\W\d][\w.]*", word):
        raise InputError(
            f"cannot read {word!r} in the input shape {flag!r} as a size or a name; "
            "write it like x:1,3,224,224 or x:batch,3,224,224"
        )
    return word


def set_input_shapes(model: ir.Model, input_shapes: InputShapes | None) -> None:
    """Give inputs the dims asked for. -1, "?" and None leave a dim open.

    Dims of one name are equal, so a name that is fixed or renamed changes wherever it stands.
    """
    if input_shapes is None:
        return
    if not isinstance(input_shapes, Mapping):
        raise InputError("input_shapes must map input names to shapes, as {'x': [1, 3, 224, 224]}")
    asked = {_find_input(model.graph, name): shape for name, shape in input_shapes.items()}
    if len(asked) < len(input_shapes):
        raise InputError("the shape of one input is given twice")
    shapes = {value: _checked(value, shape) for value, shape in asked.items()}
    changes: dict[str, set[int | str | None]] = {}
    for value, shape in shapes.items():
        for old, new in zip(value.shape or (), shape, strict=False):
            if name := real_name(old):
                changes.setdefault(name, set()).add(new)
    renamed = {name: next(iter(new)) for name, new in changes.items() if len(new) == 1}
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value in shapes:
            set_dims(value, shapes[value])
        elif value.shape is not None and any(real_name(dim) in renamed for dim in value.shape):
            set_dims(value, [renamed.get(real_name(dim) or "", dim) for dim in value.shape])


def with_own_dims(
    model: ir.Model, input_shapes: InputShapes, *, others: bool
) -> dict[str, Sequence[int | str | None]]:
    """onnxsim's shapes in netweld's terms: a dim below 1, or one left out, is the model's own.

    With `others`, the inputs that are not named keep their dims, even those of the same name.
    """
    if not isinstance(input_shapes, Mapping):
        raise InputError("input shapes must map input names to shapes, as {'x': [1, 3, 224, 224]}")
    asked = {_find_input(model.graph, name): shape for name, shape in input_shapes.items()}
    fed = [value for value in model.graph.inputs if value.shape and not value.is_initializer()]
    shapes: dict[str, Sequence[int | str | None]] = {}
    for value, shape in (dict.fromkeys(fed if others else (), ()) | asked).items():
        if isinstance(shape, str | bytes) or not isinstance(shape, Iterable):
            raise InputError(f"the shape of input {value.name!r} must be a list, not {shape!r}")
        own = [d if isinstance(d, int) and d >= 0 else real_name(d) for d in value.shape or ()]
        shapes[str(value.name)] = [
            old if new is None or (isinstance(new, Integral) and new < 1) else new
            for old, new in zip_longest(own, shape)
        ]
    return shapes


def _find_input(graph: ir.Graph, name: str | None) -> ir.Value:
    """No name stands for the only input: "" from the command line, None from onnxsim's callers."""
    for value in graph.inputs:
        if value.name == name:
            return value
    fed = [value for value in graph.inputs if value.const_value is None]
    if not name and len(fed) == 1:
        return fed[0]
    listed = ", ".join(repr(value.name) for value in fed) or "none"
    if not name:
        raise InputError(f"say which input the shape is for; the model's inputs are {listed}")
    raise InputError(f"the model has no input {name!r}; its inputs are {listed}")


def _checked(value: ir.Value, shape: Sequence[int | str | None]) -> list[int | str | None]:
    if isinstance(shape, str | bytes) or not isinstance(shape, Iterable):
        raise InputError(f"the shape of input {value.name!r} must be a list, not {shape!r}")
    dims = [_checked_dim(value, dim) for dim in shape]
    if value.shape is None:
        return dims
    if len(dims) != len(value.shape):
        raise InputError(
            f"input {value.name!r} has rank {len(value.shape)}, but the shape given for it, "
            f"{list(shape)}, has rank {len(dims)}"
        )
    return [
        real_name(old) if new is None else new for old, new in zip(value.shape, dims, strict=True)
    ]


def _checked_dim(value: ir.Value, dim: int | str | None) -> int | str | None:
    if isinstance(dim, str) and _NUMBER.fullmatch(dim):
        dim = int(dim)
    if dim is None or isinstance(dim, str):
        return real_name(ir.SymbolicDim(dim))
    if isinstance(dim, bool) or not hasattr(dim, "__index__") or not -1 <= dim < 2**63:
        raise InputError(f"{dim!r} in the shape of input {value.name!r} is not a size or a name")
    return None if dim == -1 else operator.index(dim)


def shapes_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """The first few, as in `x: 1x3x8x8, k: scalar`."""
    listed = [f"{name}: {'x'.join(map(str, dims)) or 'scalar'}" for name, dims in shapes.items()]
    return ", ".join(listed[:3] + ["..."] * (len(listed) > 3))
