"""The models and inputs that the libraries work on."""

from importlib.util import find_spec
from pathlib import Path

SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "A compiler turns one program into another that does the same, only sooner.",
    "Hello.",
    "Rain is expected in the north by evening, and will clear before the morning.",
]


def shipped(package, file):
    return str(Path(find_spec(package).origin).parent / file)


def photographs():
    return [shipped("ultralytics", f"assets/{name}.jpg") for name in ("bus", "zidane")]


def portraits():
    """As OpenCV holds pictures, with blue first."""
    import numpy as np
    from PIL import Image

    pixels = np.asarray(Image.open(photographs()[1]))[..., ::-1]
    return [pixels[:400, 800:1200].copy(), pixels[150:550, 350:750].copy()]


def from_hub(repository, *files):
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(repository, file) for file in files]


def text_model(repository):
    """The folder of a repository that has `onnx/model.onnx` and a tokenizer."""
    files = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    return str(Path(from_hub(repository, *files, "onnx/model.onnx")[0]).parent)


def exported_decoder(repository, folder):
    path = folder / repository.replace("/", "--")
    if not (path / "tokenizer.json").exists():
        from optimum.onnxruntime import ORTModelForCausalLM
        from transformers import AutoTokenizer

        ORTModelForCausalLM.from_pretrained(repository, export=True).save_pretrained(path)
        AutoTokenizer.from_pretrained(repository).save_pretrained(path)
    return str(path)


def voice():
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return from_hub("rhasspy/piper-voices", name, f"{name}.json")[0]


def page_of_text():
    import numpy as np
    from PIL import Image, ImageDraw, ImageFont

    page, font = Image.new("RGB", (1000, 320), "white"), ImageFont.load_default(24)
    ImageDraw.Draw(page).multiline_text((20, 20), "\n".join(SENTENCES), "black", font, spacing=40)
    return np.asarray(page)


def detector(folder):
    """YOLO11n with seeded weights, whose statistics are taken from the photographs."""
    path = folder / "yolo11n.onnx"
    if path.exists():
        return str(path)

    import numpy as np
    import torch
    from PIL import Image
    from ultralytics import YOLO

    torch.manual_seed(0)
    model = YOLO("yolo11n.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    pixels = np.stack([Image.open(each).resize((640, 640)) for each in photographs()])
    with torch.no_grad():
        model.model.train()(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    model.save(path.with_suffix(".pt"))
    return YOLO(path.with_suffix(".pt")).export(format="onnx", simplify=False)
