"""torchvision's detectors, with their post-processing and seeded random weights."""

import torch
from torchvision.models import detection

_RANDOM = {"weights": None, "weights_backbone": None, "num_classes": 4}
_SMALL = {"num_classes": 3, "min_size": 128, "max_size": 128}


def _pyramid(**options):
    return detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d, **options
    )


def ssdlite():
    return detection.ssdlite320_mobilenet_v3_large(
        **_RANDOM, score_thresh=0.01, detections_per_img=50
    )


def faster_rcnn():
    return detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        **_RANDOM, box_score_thresh=0.01, rpn_score_thresh=0.0
    )


def mask_rcnn():
    limits = {"rpn_pre_nms_top_n_test": 100, "rpn_post_nms_top_n_test": 20}
    return detection.MaskRCNN(_pyramid(), **_SMALL, **limits, box_detections_per_img=5)


def retinanet():
    top = detection.retinanet.LastLevelP6P7(256, 256)
    backbone = _pyramid(returned_layers=[2, 3, 4], extra_blocks=top)
    return detection.RetinaNet(backbone, **_SMALL, score_thresh=0.01, detections_per_img=20)


def exported(make, size):
    def build(zoo, path):
        torch.manual_seed(0)
        model = make().eval()
        # Random weights need BatchNorm statistics that fit them, or every score is the same.
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1.0
        with torch.no_grad():
            model(torch.rand(2, 3, size, size))
            image = torch.rand(1, 3, size, size)
            names = {"input_names": ["x"], "output_names": list(model.eval()(image)[0])}
            torch.onnx.export(model, (image,), path, dynamo=False, opset_version=17, **names)

    return build
