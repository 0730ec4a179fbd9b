"""Files that people pass by mistake, recognised by their first bytes."""

import re

from netweld.errors import ModelError

_EXPORT = "export it to ONNX first (torch.onnx.export)"
_IMPOSTORS = {
    rb"\Z": "the file is empty",
    rb"version https://(git-lfs|hawser)": (
        "this is a Git LFS pointer, not the model: fetch it with `git lfs pull`"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|!--|\?xml|meta|script|a )": (
        "this is an HTML page, not a model: download the raw file instead of its web page"
    ),
    rb"(?s)PK\x03\x04.*(\.pkl|/version|/byteorder|\.data/|/code/)": (
        f"this is a PyTorch checkpoint, not a model file: {_EXPORT}"
    ),
    rb"PK\x03\x04": "this is a zip archive (a PyTorch checkpoint, perhaps), not a model file",
    rb"\x80[\x02-\x05]": f"this is a Python pickle, such as a PyTorch checkpoint: {_EXPORT}",
    rb'(?s).{4}\x00{4}\{"': f"this is a safetensors file, which has no graph: {_EXPORT}",
    rb"\x89HDF": "this is an HDF5 (Keras) file: convert it to ONNX or TFLite first",
    rb"\x1f\x8b": "this is a gzip archive: unpack it first",
    rb"GGUF": "this is a GGUF file, which netweld does not read",
    rb"(?s).{4}ORTM": "this is ONNX Runtime's own .ort format: pass the .onnx file it came from",
    rb"\x93NUMPY": "this is a NumPy array, not a model",
}


def refuse_impostor(head: bytes) -> None:
    for pattern, cause in _IMPOSTORS.items():
        if re.match(pattern, head):
            raise ModelError(cause)
