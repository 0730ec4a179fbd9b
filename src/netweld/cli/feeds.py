"""Reading the arrays that `--input` names."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from netweld.cli.options import Normalization
from netweld.cli.pictures import Declared, is_picture, read_picture
from netweld.cli.terminal import printable, say
from netweld.errors import InputError

if TYPE_CHECKING:
    import onnx_ir as ir

    from netweld.runtime.session import Session

_UNNAMED = "arr_0"  # what `numpy.savez` calls its first positional array


def declared_inputs(model: "ir.Model") -> dict[str, Declared]:
    return {
        str(value.name): Declared(
            value.dtype.numpy().name if value.dtype else None,
            None if value.shape is None else list(map(_fixed, value.shape)),
            value.is_initializer(),
        )
        for value in model.graph.inputs
    }


def session_inputs(session: "Session") -> dict[str, Declared]:
    names = {"float": "float32", "double": "float64"}
    defaults = session.get_overridable_initializers()
    return {
        each.name: Declared(
            names.get(kind := each.type.removeprefix("tensor(").removesuffix(")"), kind),
            None if each.shape is None else list(map(_fixed, each.shape)),
            each in defaults,
        )
        for each in (*session.get_inputs(), *defaults)
    }


def _fixed(dim: object) -> int | None:
    return dim if isinstance(dim, int) and dim >= 0 else None


def read_feeds(
    flags: Sequence[str] | None, inputs: Mapping[str, Declared], normalization: Normalization
) -> dict[str, NDArray[Any]]:
    """Each flag is `name=file`, `file.npz`, or any file where the model has one input."""
    feeds: dict[str, NDArray[Any]] = {}
    has_picture = False
    for flag in flags or ():
        name, file = _split(flag, list(inputs))
        path = Path(file).expanduser()
        content = _load(path)
        if content is None:
            name, has_picture = name or _only_input(inputs, file), True
            content, account = read_picture(path, name, inputs[name], normalization)
            say(f"Input {name!r} is {printable(file)}: {account}.")
        for key, array in _named(content, name, inputs, file).items():
            if key not in inputs:
                raise InputError(f"the model has no input {key!r}; it has {list(inputs)}")
            if key in feeds:
                raise InputError(f"--input gives {key!r} twice")
            feeds[key] = array.astype(array.dtype.newbyteorder("="), copy=False)
    if not has_picture and normalization != Normalization():
        raise InputError("--mean, --std and --bgr are for a picture, and --input gives none")
    return feeds


def _named(
    content: NDArray[Any] | dict[str, NDArray[Any]],
    name: str | None,
    inputs: Mapping[str, Declared],
    file: str,
) -> dict[str, NDArray[Any]]:
    if isinstance(content, dict):
        is_unnamed = list(content) == [_UNNAMED] and _UNNAMED not in inputs
        if name is None and not is_unnamed:
            return content
        if name in content:
            return {name: content[name]}
        if len(content) != 1:
            raise InputError(f"{file} has no array {name!r}; it has {list(content)}")
        (content,) = content.values()
    return {_only_input(inputs, file) if name is None else name: content}


def _only_input(inputs: Mapping[str, Declared], file: str) -> str:
    required = [name for name, each in inputs.items() if not each.has_default] or list(inputs)
    if len(required) != 1:
        raise InputError(f"say which of {required} this is: --input NAME={file}")
    return required[0]


def _split(flag: str, input_names: Sequence[str]) -> tuple[str | None, str]:
    """Both a name and a path may contain `=`, so the model's own names decide."""
    for name in sorted(input_names, key=len, reverse=True):
        if flag.startswith(f"{name}="):
            return name, flag[len(name) + 1 :]
    if "=" not in flag or Path(flag).exists():
        return None, flag
    name, _, file = flag.partition("=")
    raise InputError(f"the model has no input {name!r} for {file}; it has {list(input_names)}")


def _load(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]] | None:
    """None for a picture."""
    try:
        with path.open("rb") as file:
            if is_picture(path, file.peek(8)):
                return None
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a complete .npy or .npz file of numbers") from error
