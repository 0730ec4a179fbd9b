"""Reading the arrays that `--input` names."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netweld.errors import InputError


def read_feeds(flags: Sequence[str] | None, input_names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Each flag is `name=file.npy`, `file.npz`, or `file.npy` where the model has one input."""
    feeds: dict[str, NDArray[Any]] = {}
    for flag in flags or ():
        for name, array in _read_flag(flag, input_names).items():
            if name not in input_names:
                raise InputError(f"the model has no input {name!r}; it has {list(input_names)}")
            if name in feeds:
                raise InputError(f"--input gives {name!r} twice")
            feeds[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return feeds


def _read_flag(flag: str, input_names: Sequence[str]) -> dict[str, NDArray[Any]]:
    name, file = _split(flag, input_names)
    content = _load(Path(file).expanduser())
    if isinstance(content, dict):
        if name is None:
            return content
        if name in content:
            return {name: content[name]}
        if len(content) != 1:
            raise InputError(f"{file} has no array {name!r}; it has {list(content)}")
        (content,) = content.values()
    if name is None:
        if len(input_names) != 1:
            raise InputError(f"say which of {list(input_names)} this is: --input NAME={file}")
        (name,) = input_names
    return {name: content}


def _split(flag: str, input_names: Sequence[str]) -> tuple[str | None, str]:
    """Both a name and a path may contain `=`, so the model's own names decide."""
    for name in sorted(input_names, key=len, reverse=True):
        if flag.startswith(f"{name}="):
            return name, flag[len(name) + 1 :]
    if "=" not in flag or Path(flag).exists():
        return None, flag
    name, _, file = flag.partition("=")
    raise InputError(f"the model has no input {name!r} for {file}; it has {list(input_names)}")


def _load(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a complete .npy or .npz file of numbers") from error
