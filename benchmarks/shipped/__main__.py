"""Write the shipped models and their INDEX.json into a folder, from the zoo."""

import argparse
import warnings
from pathlib import Path

from onnxruntime.quantization import QuantType

from benchmarks.cases import add_to_index, read_index, uniform
from benchmarks.sets import SETS
from benchmarks.shipped import detectors, tools
from benchmarks.zoo.downloads import from_hub

_SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIDES = {"ssdlite": 320, "faster_rcnn": 320, "mask_rcnn": 128, "retinanet": 128}
_published = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
BUILDERS = {
    **{name: tools.static(name.removesuffix("_qdq")) for name in SETS["int8"].models},
    "resnet18_qdq_s8": tools.static("resnet18", activations="QInt8"),
    "resnet18_qop": tools.static("resnet18", "QOperator"),
    "mobilenet_v2_qop": tools.static("mobilenet_v2", "QOperator"),
    "resnet18_dynamic": tools.dynamic("resnet18", weight_type=QuantType.QUInt8),
    "whisper_tiny_encoder_dynamic": tools.dynamic(
        "whisper_tiny_encoder", op_types_to_quantize=["MatMul"], per_channel=True
    ),
    "minilm_l6_dynamic": lambda zoo, path: _published(path),
    "minilm_l6_q4": tools.four_bit_minilm,
    "minilm_l6_fused": tools.fused_minilm,
    **{name: detectors.exported(getattr(detectors, name), n) for name, n in _SIDES.items()},
    "smollm2": tools.by_optimum(_SMOL, "text-generation-with-past"),
    "smollm2_int4": tools.by_model_builder(_SMOL),
    "whisper_tiny_decoder": tools.by_optimum(
        "openai/whisper-tiny", "automatic-speech-recognition-with-past", "decoder_model_merged.onnx"
    ),
}


def cases(zoo, name):
    """A decoder has none: `benchmarks.decoders` drives it."""
    if name in _SIDES:
        return [{"x": uniform((1, 3, _SIDES[name], _SIDES[name]), 0, 1)}]
    sources = [entry for source, entry in read_index(zoo).items() if name.startswith(f"{source}_")]
    return sources[0]["cases"] if sources else []


parser = argparse.ArgumentParser(prog="python -m benchmarks.shipped", description=__doc__)
parser.add_argument("zoo", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--models", nargs="+", choices=BUILDERS, default=list(BUILDERS))
arguments = parser.parse_args()

warnings.simplefilter("ignore")
arguments.folder.mkdir(parents=True, exist_ok=True)
for name in arguments.models:
    BUILDERS[name](arguments.zoo, path := arguments.folder / f"{name}.onnx")
    add_to_index(arguments.folder, name, cases=cases(arguments.zoo, name))
    print(f"{name}: {path.stat().st_size / 1e6:.1f} MB", flush=True)
