"""Published models, compiled."""

import numpy as np
import pytest

import netweld
from netweld.runtime.host import runnable_isas
from tests.oracle import assert_agrees, ort_session

NATIVE = """
    resnet18 resnet50 mobilenet_v2 mobilenet_v3_large squeezenet1_1 densenet121 shufflenet_v2_x1_0
    convnext_tiny vgg11_bn_features r3d_18 unet resnet18_dyn shufflenet_v2_x1_0_dyn unet_dyn
    minilm_l6 ppocr_v6_det ppocr_v2_cls whisper_tiny_encoder shufflenet_v2_x1_0_dynamo
    detr_resnet50_dyn silero_vad piper_ljspeech
"""


def compiled_and_checked(zoo, name, all_feeds, **options):
    session, oracle = netweld.compile(zoo.path(name), **options), ort_session(zoo.path(name))
    kernels = set()
    for feeds in all_feeds:
        assert_agrees(session.run(None, feeds), oracle.run(None, feeds))
        kernels.add(session.summary.kernels_compiled)
    return session, kernels


@pytest.mark.parametrize("name", NATIVE.split())
def test_agrees_on_all_its_inputs(zoo, name):
    session, _ = compiled_and_checked(zoo, name, zoo.feeds(name))
    assert not session.summary.numpy_ops


@pytest.mark.parametrize("name", ["resnet18_dyn", "unet_dyn", "shufflenet_v2_x1_0_dyn"])
def test_one_compilation_serves_every_size(zoo, name):
    (port,), rng = zoo.feeds(name)[0], np.random.default_rng(0)
    sizes = [(1, 32, 32), (2, 48, 80), (3, 64, 32), (1, 112, 176), (2, 224, 224)]
    sizes += [(3, 33, 47), (1, 97, 131)] * (name != "unet_dyn")
    all_feeds = [{port: rng.standard_normal((n, 3, h, w), np.float32)} for n, h, w in sizes]
    _, kernels = compiled_and_checked(zoo, name, all_feeds)
    assert len(kernels) == 1


@pytest.mark.parametrize("isa", [isa for isa in runnable_isas()[1:] if "+" not in isa])
@pytest.mark.parametrize("name", NATIVE.split())
def test_agrees_on_each_isa(zoo, name, isa):
    compiled_and_checked(zoo, name, zoo.feeds(name), isa=isa)
