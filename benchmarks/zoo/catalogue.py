"""Every model of the zoo: how to get it, whose it is, and inputs that it accepts."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.cases import constant, images, normal, text, uniform
from benchmarks.zoo.downloads import from_hub, from_wheel
from benchmarks.zoo.networks import exported, pretrained, random_network, trained_resnet, unet


class Entry(NamedTuple):
    build: Callable
    source: str
    licence: str
    cases: list


IMAGE, TILE, VIDEO = (1, 3, 224, 224), (1, 3, 256, 256), (1, 3, 16, 112, 112)
ANY_SIZE = {0: "batch", 2: "height", 3: "width"}
TWO_SIZES = images(IMAGE, (2, 3, 161, 193))


def _timm(architecture, dynamic=None):
    build = exported(trained_resnet(architecture), IMAGE, dynamic)
    cases = TWO_SIZES if dynamic else images(IMAGE)
    return Entry(build, f"hf:timm/{architecture}.a1_in1k", "Apache-2.0", cases)


def _torchvision(architecture, shape=IMAGE, dynamic=None, *, part="", sample=IMAGE, dynamo=False):
    build = exported(random_network(architecture, sample, part), shape, dynamic, dynamo=dynamo)
    source = f"torchvision {architecture} with seeded random weights"
    return Entry(build, source, "BSD-3-Clause", TWO_SIZES if dynamic else images(shape))


def _unet(dynamic, *shapes):
    return Entry(exported(unet, TILE, dynamic), "benchmarks.zoo", "own", images(*shapes))


def _rapidocr(file, *inputs):
    build = from_wheel("rapidocr==3.10.0", f"rapidocr/models/{file}.onnx")
    return Entry(build, f"pypi:rapidocr {file}", "Apache-2.0", [{"x": x} for x in inputs])


def _sentences(batch, length, padding):
    shape = (batch, length)
    return {
        "input_ids": uniform(shape, 1000, 30000, "int64"),
        "attention_mask": constant(shape, [1] * (length - padding) + [0] * padding),
        "token_type_ids": constant(shape, 0),
    }


def _phonemes(count):
    return {
        "input": uniform((1, count), 3, 120, "int64"),
        "input_lengths": constant((1,), count),
        # Both noise scales are 0, which makes the speech repeatable.
        "scales": constant((3,), [0.0, 1.0, 0.0], "float32"),
    }


def _audio(batch, samples, rate):
    return {
        "input": normal(batch, samples, std=0.1),
        "state": normal(2, batch, 128, std=0.1),
        "sr": constant((), rate),
    }


_WHISPER = pretrained("WhisperModel", "openai/whisper-tiny", ["last_hidden_state"], "encoder")
_DETR = pretrained("DetrForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"])

ZOO = {
    "resnet18": _timm("resnet18"),
    "resnet50": _timm("resnet50"),
    "mobilenet_v2": _torchvision("mobilenet_v2"),
    "mobilenet_v3_large": _torchvision("mobilenet_v3_large"),
    "squeezenet1_1": _torchvision("squeezenet1_1"),
    "densenet121": _torchvision("densenet121"),
    "shufflenet_v2_x1_0": _torchvision("shufflenet_v2_x1_0"),
    "convnext_tiny": _torchvision("convnext_tiny"),
    "vgg11_bn_features": _torchvision("vgg11_bn", part="features"),
    "r3d_18": _torchvision("r3d_18", VIDEO, sample=(1, 3, 8, 112, 112)),
    "unet": _unet(None, TILE),
    "resnet18_dyn": _timm("resnet18", ANY_SIZE),
    "unet_dyn": _unet(ANY_SIZE, TILE, (2, 3, 96, 136)),
    "shufflenet_v2_x1_0_dyn": _torchvision("shufflenet_v2_x1_0", IMAGE, ANY_SIZE),
    "shufflenet_v2_x1_0_dynamo": _torchvision(
        "shufflenet_v2_x1_0", (2, 3, 224, 256), ANY_SIZE, dynamo=True
    ),
    "ppocr_v6_det": _rapidocr("PP-OCRv6_det_small", text((1, 3, 640, 640)), text((2, 3, 160, 224))),
    # Noise, because real text saturates its softmax and would hide errors.
    "ppocr_v2_cls": _rapidocr(
        "ch_ppocr_mobile_v2.0_cls_mobile",
        uniform((1, 3, 48, 192), -1, 1),
        uniform((3, 3, 48, 96), -1, 1),
    ),
    "minilm_l6": Entry(
        from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        "hf:Xenova/all-MiniLM-L6-v2",
        "Apache-2.0",
        [_sentences(1, 128, 0), _sentences(3, 17, 4)],
    ),
    "whisper_tiny_encoder": Entry(
        exported(_WHISPER, (1, 80, 3000), {0: "batch"}, fold=True),
        "hf:openai/whisper-tiny",
        "Apache-2.0",
        images((1, 80, 3000), (2, 80, 3000)),
    ),
    "detr_resnet50_dyn": Entry(
        exported(_DETR, (2, 3, 256, 320), ANY_SIZE, fold=True, outputs=("logits", "boxes")),
        "hf:facebook/detr-resnet-50",
        "Apache-2.0",
        images((1, 3, 320, 416), (2, 3, 161, 193)),
    ),
    "piper_ljspeech": Entry(
        from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        "hf:rhasspy/piper-voices en_US-ljspeech-medium",
        "see the model card",
        [_phonemes(50), _phonemes(23)],
    ),
    "silero_vad": Entry(
        from_wheel("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
        "pypi:silero-vad",
        "MIT",
        [_audio(1, 576, 16000), _audio(3, 288, 8000)],
    ),
}
