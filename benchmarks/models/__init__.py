"""Models of our own in well-known styles: full size to race, small to test.

The weights are seeded noise, so the answers mean nothing, but the graphs are as torch exports them.
"""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.cases import images
from benchmarks.models.attention import recogniser, vit
from benchmarks.models.classifiers import efficientnet, inception, resnext
from benchmarks.models.detector import yolo, yolo_nms, yolo_top
from benchmarks.models.segmenter import deeplab
from benchmarks.models.vocoder import vocoder


class Style(NamedTuple):
    build: Callable
    full_shapes: list
    small_shapes: list


_SCENES = [(1, 3, 640, 640), (2, 3, 224, 352)], [(1, 3, 96, 96), (2, 3, 64, 160)]
STYLES = {
    "yolo": Style(yolo, *_SCENES),
    "yolo_nms": Style(yolo_nms, *_SCENES),
    "yolo_top": Style(yolo_top, *_SCENES),
    "vocoder": Style(vocoder, [(1, 72_000), (2, 20_000)], [(1, 1000), (2, 333)]),
    "inception": Style(inception, [(1, 3, 299, 299)], [(1, 3, 139, 139)]),
    "resnext": Style(resnext, [(1, 3, 224, 224)], [(1, 3, 64, 64)]),
    "efficientnet": Style(efficientnet, [(1, 3, 224, 224)], [(1, 3, 64, 64)]),
    "deeplab": Style(deeplab, [(1, 3, 512, 512)], [(1, 3, 65, 97)]),
    "vit": Style(vit, [(1, 3, 224, 224), (2, 3, 160, 272)], [(1, 3, 64, 64), (2, 3, 48, 112)]),
    "recogniser": Style(
        recogniser, [(1, 3, 48, 320), (3, 3, 48, 200)], [(1, 3, 48, 96), (3, 3, 48, 56)]
    ),
}


def build(name, small=False):
    """The model as an `onnx.ModelProto`, and its cases for `make_feeds`."""
    style = STYLES[name]
    cases = images(*(style.small_shapes if small else style.full_shapes))
    return style.build(cases[0], small), cases
