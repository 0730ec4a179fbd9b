"""Valid inputs for a model, as plain data that a folder's INDEX.json can hold."""

import json
from pathlib import Path

import numpy as np


def normal(*shape, std=1.0):
    return {"shape": list(shape), "dtype": "float32", "normal": std}


def uniform(shape, low, high, dtype="float32"):
    return {"shape": list(shape), "dtype": dtype, "range": [low, high]}


def constant(shape, value, dtype="int64"):
    return {"shape": list(shape), "dtype": dtype, "value": value}


def text(shape):
    return {"shape": list(shape), "dtype": "float32", "text": True}


def images(*shapes):
    """One case for each shape, for a model whose only input is called `input`."""
    return [{"input": normal(*shape)} for shape in shapes]


def make_feeds(case, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: np.array(_values(spec, rng), dtype=spec["dtype"], order="C")
        for name, spec in case.items()
    }


def _values(spec, rng):
    if "value" in spec:
        return np.broadcast_to(np.array(spec["value"]), spec["shape"])
    if "text" in spec:
        return _printed_pages(*spec["shape"])
    if "normal" in spec:
        return rng.standard_normal(spec["shape"]) * spec["normal"]
    draw = rng.integers if spec["dtype"].startswith("int") else rng.uniform
    return draw(*spec["range"], spec["shape"])


def _printed_pages(batch, channels, height, width):
    """Lines of black text on white, in [-1, 1]. A text detector answers noise with a constant."""
    from PIL import Image, ImageDraw, ImageFont

    pages = []
    for number in range(batch):
        page = Image.new("L", (width, height), 255)
        for top in range(6, height - 30, 64):
            line = f"Order {4071 + top + number} ships Monday"
            ImageDraw.Draw(page).text((6, top), line, 0, ImageFont.load_default(28))
        pages.append([np.asarray(page) / 127.5 - 1] * channels)
    return np.array(pages)


def read_index(folder: Path):
    path = folder / "INDEX.json"
    return json.loads(path.read_text()) if path.exists() else {}


def add_to_index(folder: Path, name, **entry):
    index = read_index(folder) | {name: {"file": f"{name}.onnx", **entry}}
    (folder / "INDEX.json").write_text(json.dumps(index, indent=1))
