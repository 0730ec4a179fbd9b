import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from PIL import Image, ImageDraw, ImageFont

from tests.cli.models import save_conv_model

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=300)


def draw_clock(path):
    picture = Image.new("RGB", (400, 400), "wheat")
    pen = ImageDraw.Draw(picture)
    pen.circle((200, 200), 180, "white", "black", 12)
    for hour in range(1, 13):
        angle = hour * math.pi / 6
        place = (200 + 140 * math.sin(angle), 200 - 140 * math.cos(angle))
        pen.text(place, str(hour), "black", ImageFont.load_default(40), anchor="mm")
    pen.line([(130, 150), (200, 200), (300, 130)], "black", 8)
    picture.save(path)
    return path


def test_classify_picture_knows_a_clock(tmp_path):
    try:
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        hf_hub_download("microsoft/resnet-50", "config.json")
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
    guesses = run_example("classify_picture.py", draw_clock(tmp_path / "clock.jpg")).splitlines()
    assert len(guesses) == 5
    assert guesses[0].endswith("clock")


def test_score_with_dask_keeps_the_rows_in_order(tmp_path):
    model = save_conv_model(tmp_path / "model.onnx")
    images = np.random.default_rng(0).standard_normal((150, 3, 12, 12), np.float32)
    np.save(tmp_path / "images.npy", images)
    run_example("score_with_dask.py", model, tmp_path / "images.npy", tmp_path / "scores.npy")
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": images})
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected, atol=1e-4)


def test_generate_text_continues_as_the_published_model_does():
    try:
        for name in ("model.safetensors", "tokenizer.json"):
            hf_hub_download("distilbert/distilgpt2", name)
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
    text = run_example("generate_text.py", "The best way to learn a language is", "--tokens", "8")
    # What ONNX Runtime makes with optimum's export of the model.
    assert text == "The best way to learn a language is to learn it from the language itself.\n"
