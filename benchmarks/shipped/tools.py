"""What ONNX Runtime's tools and optimum make of a model. Each builder takes the zoo and a path."""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from benchmarks.cases import make_feeds, read_index

_CALIBRATION_SAMPLES = 4


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, case):
        self._feeds = (make_feeds(case, seed) for seed in range(_CALIBRATION_SAMPLES))

    def get_next(self):
        return next(self._feeds, None)


def _prepare(source, zoo, path):
    quantization.quant_pre_process(zoo / f"{source}.onnx", path, skip_symbolic_shape=True)


def static(source, form="QDQ", activations="QUInt8"):
    """With weights per channel, at their full range."""

    def build(zoo, path):
        _prepare(source, zoo, path)
        quantization.quantize_static(
            path,
            path,
            _Samples(read_index(zoo)[source]["cases"][0]),
            quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType[activations],
        )

    return build


def dynamic(source, **options):
    def build(zoo, path):
        _prepare(source, zoo, path)
        quantization.quantize_dynamic(path, path, **options)

    return build


def four_bit_minilm(zoo, path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(zoo / "minilm_l6.onnx"), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def fused_minilm(zoo, path):
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(zoo / "minilm_l6.onnx"), "bert", 12, 384, opt_level=0)
    fused.save_model_to_file(str(path))


def by_optimum(repository, task, file="model.onnx"):
    def build(zoo, path):
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            arguments = ["--model", repository, "--task", task, folder]
            subprocess.run(["optimum-cli", "export", "onnx", *arguments], check=True)
            Path(folder, file).replace(path)

    return build


def by_model_builder(repository):
    def build(zoo, path):
        names = ("config", "generation_config", "tokenizer", "tokenizer_config")
        for file in (*(f"{name}.json" for name in names), "model.safetensors"):
            source = Path(hf_hub_download(repository, file)).parent
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4"]
            command += ["-e", "cpu", "-i", source, "-o", folder, "-c", f"{folder}/cache"]
            subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
            onnx.save(onnx.load(f"{folder}/model.onnx"), path)

    return build
