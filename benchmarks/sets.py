"""The groups of models over which a mean is taken, and whom each group races."""

from typing import NamedTuple


class ModelSet(NamedTuple):
    title: str
    peers: list
    models: list


_ONNX_PEERS = ["onnxruntime", "openvino"]

SETS = {
    "cnn": ModelSet(
        "Public CNNs",
        _ONNX_PEERS,
        [
            "resnet18",
            "resnet50",
            "vgg11_bn_features",
            "squeezenet1_1",
            "densenet121",
            "mobilenet_v2",
            "mobilenet_v3_large",
            "shufflenet_v2_x1_0",
            "convnext_tiny",
            "unet",
            "r3d_18",
            "ppocr_v6_det",
        ],
    ),
    "own": ModelSet(
        "Our own CNNs",
        _ONNX_PEERS,
        ["yolo", "inception", "resnext", "efficientnet", "deeplab", "recogniser"],
    ),
    "transformer": ModelSet(
        "Transformer encoders", _ONNX_PEERS, ["minilm_l6", "whisper_tiny_encoder", "vit"]
    ),
    "tflite": ModelSet(
        "TFLite models",
        ["litert"],
        [
            "tiny_pretrainedResnet",
            "tiny_vww_96_float",
            "mp_face_detection_full_range_sparse",
            "mp_face_detection_short_range",
            "mp_hand_landmark_lite",
            "mp_palm_detection_lite",
            "mp_selfie_segmentation",
        ],
    ),
}
OTHERS = ModelSet("Other models", None, [])


def set_of(name):
    return next((each for each in SETS.values() if name in each.models), OTHERS)
