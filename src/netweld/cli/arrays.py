"""Arrays on their way from the command line into a session, and out again."""

import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from netweld.cli.terminal import say
from netweld.errors import InputError
from netweld.files import write_atomically

Arrays = dict[str, NDArray[Any]]

_DTYPES = {
    "tensor(float16)": np.float16,
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(int32)": np.int32,
    "tensor(int64)": np.int64,
}


def convert_feeds(feeds: Arrays, types: Mapping[str, str]) -> Arrays:
    """NumPy saves float64 and int64 unless told otherwise, so widths follow the model's."""
    return {name: _converted(array, types[name]) for name, array in feeds.items()}


def _converted(array: NDArray[Any], declared: str) -> NDArray[Any]:
    dtype = np.dtype(_DTYPES.get(declared, array.dtype))
    if dtype.kind != array.dtype.kind:
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtype.kind == "f":
        fits = np.array_equal(np.isinf(converted), np.isinf(array))
    else:
        fits = np.array_equal(converted, array)
    return converted if fits else array


def name_tensors(names: Sequence[str], results: Sequence[Any]) -> Arrays:
    """The tensors of a sequence are named `name.0`, `name.1` and so on.

    A sequence of maps, one for each sample, becomes a column `name.key` for each key.
    """
    arrays: Arrays = {}
    for name, result in zip(names, results, strict=True):
        if isinstance(result, list) and result and isinstance(result[0], dict):
            for key in result[0]:
                arrays[f"{name}.{key}"] = np.array([row[key] for row in result], np.float32)
        elif isinstance(result, list):
            arrays |= name_tensors([f"{name}.{i}" for i in range(len(result))], result)
        else:
            array = np.asarray(result)
            arrays[name] = array.astype(str) if array.dtype.hasobject else array
    return arrays


def describe(array: NDArray[Any]) -> tuple[object, ...]:
    """Dtype, shape, the smallest and largest value, and where the largest is."""
    if array.size == 0 or array.dtype.kind not in "biuf":
        return array.dtype, list(array.shape), "", "", ""
    place = list(map(int, np.unravel_index(array.argmax(), array.shape)))
    return array.dtype, list(array.shape), f"{array.min():.6g}", f"{array.max():.6g}", place


def save_arrays(arrays: Arrays, path: Path) -> None:
    if path.suffix.lower() != ".npy":
        keys = _archive_keys(arrays)
        members = {keys[name]: array for name, array in arrays.items()}
        write_atomically(path, lambda file: _write_archive(members, file))
        for name, key in keys.items():
            if key != name:
                say(f"Output {name!r} is saved under the key {key!r}.")
    elif len(arrays) == 1:
        write_atomically(path, lambda file: np.save(file, next(iter(arrays.values()))))
    else:
        raise InputError(f"{path} can hold one array, not {len(arrays)}: save to an .npz file")


def _archive_keys(names: Collection[str]) -> dict[str, str]:
    """A key is a file name to whoever unzips the archive, so it must not lead out of a folder."""
    keys, taken = {name: name for name in names}, set(names)
    for name in names:
        as_path = PureWindowsPath(f"{name}.npy")  # it knows both separators, and drives
        if as_path.anchor or ".." in as_path.parts or "\0" in name:
            key = quote(name, safe="")
            while key in taken:
                key += "_"
            keys[name] = key
            taken.add(key)
    return keys


def _write_archive(arrays: Arrays, file: BinaryIO) -> None:
    # np.savez takes names as keywords, and so cannot save an output called `file`.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
