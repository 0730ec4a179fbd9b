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
    "int8": ModelSet(
        "int8, QDQ",
        _ONNX_PEERS,
        [
            f"{name}_qdq"
            for name in (
                "resnet18",
                "resnet50",
                "mobilenet_v2",
                "mobilenet_v3_large",
                "squeezenet1_1",
                "unet",
            )
        ],
    ),
    "int8_other": ModelSet(
        "int8, other forms",
        _ONNX_PEERS,
        [
            "resnet18_qdq_s8",
            "resnet18_qop",
            "mobilenet_v2_qop",
            "resnet18_dynamic",
            "minilm_l6_dynamic",
            "whisper_tiny_encoder_dynamic",
        ],
    ),
    "int8_tflite": ModelSet(
        "int8, TFLite",
        ["litert"],
        [
            "micro_mobilenet_v2_int8",
            "tf_mobilenet_v1_uint8",
            "tiny_vww_96_int8",
            "tiny_pretrainedResnet_quant",
        ],
    ),
    "detector": ModelSet(
        "Detectors, with their post-processing",
        _ONNX_PEERS,
        ["ssdlite", "faster_rcnn", "mask_rcnn", "retinanet", "yolo_nms", "yolo_top"],
    ),
    "fused": ModelSet("Fused and 4-bit encoders", _ONNX_PEERS, ["minilm_l6_fused", "minilm_l6_q4"]),
}
OTHERS = ModelSet("Other models", None, [])


def set_of(name):
    return next((each for each in SETS.values() if name in each.models), OTHERS)
