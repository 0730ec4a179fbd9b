"""Name what a picture shows, with a ResNet-18 from the Hugging Face hub.

    pip install huggingface_hub pillow safetensors
    python examples/classify_picture.py picture.jpg

This model is published as weights alone, so `resnet18` wraps them in an ONNX graph. Where a
repository has an .onnx file, pass the result of `hf_hub_download` straight to `netweld.compile`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import netweld


def resnet18(weights):
    nodes = []

    def op(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"{op_type}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv_bn(x, conv, norm, stride=1):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = op("Conv", x, f"{conv}.weight", pads=[pad] * 4, strides=[stride] * 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        return op("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = op("Relu", conv_bn("image", "conv1", "bn1", stride=2))
    x = op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = op("Relu", conv_bn(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = conv_bn(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = conv_bn(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = op("Relu", op("Add", x, y))
    x = op("Gemm", op("Flatten", op("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    probabilities = op("Softmax", x)

    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(probabilities, TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def read_picture(path):
    picture = ImageOps.fit(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), (224, 224))
    pixels = (np.asarray(picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description="Name what a picture shows.")
    parser.add_argument("picture", type=Path)
    image = read_picture(parser.parse_args().picture)

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    imagenet = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())

    session = netweld.compile(resnet18(weights))
    probabilities = session.run(None, {"image": image})[0][0]
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {imagenet['id2label'][str(index)]}")


if __name__ == "__main__":
    main()
