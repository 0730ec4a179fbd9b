"""The zoo's torch modules, and their export."""

import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

_BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)
_LINEAR_LAYERS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.Linear)


def exported(make, shape, dynamic=None, *, dynamo=False, fold=False, outputs=("output",)):
    """A function that writes the module from `make()` to a path. BatchNorm stays in the graph."""
    if dynamo:
        options = {"optimize": False, "external_data": False, "dynamic_shapes": (dynamic,)}
    else:
        options = {
            "do_constant_folding": fold,
            "training": torch.onnx.TrainingMode.PRESERVE,
            "dynamic_axes": dynamic and {"input": dynamic},
        }

    @torch.no_grad()
    def build(path):
        torch.set_num_threads(1)
        torch.manual_seed(0)
        torch.onnx.export(
            make().eval(),
            (torch.randn(*shape),),
            str(path),
            input_names=["input"],
            output_names=list(outputs),
            dynamo=dynamo,
            opset_version=18 if dynamo else 17,
            **options,
        )

    return build


def calibrated(model, shape):
    """Random weights, scaled so that activations are near 1 on N(0, 1) input."""
    hooks = []
    for layer in model.eval().modules():
        if isinstance(layer, (*_BATCH_NORMS, nn.LayerNorm)):
            layer.weight.uniform_(0.5, 1.2)
            layer.bias.normal_(0.2, 0.2)
        if isinstance(layer, _BATCH_NORMS):
            hooks.append(layer.register_forward_pre_hook(_take_statistics))
        if isinstance(layer, _LINEAR_LAYERS):
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5)
            if layer.bias is not None:
                layer.bias.normal_(0, 0.1)
            hooks.append(layer.register_forward_hook(_scale_to_unit))
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):
            parameter.uniform_(0.1, 0.4)
    model(torch.randn(2, *shape[1:]))
    for hook in hooks:
        hook.remove()
    return model


def _scale_to_unit(layer, _, output):
    rms = output.square().mean().sqrt()
    layer.weight /= rms
    if layer.bias is not None:
        layer.bias /= rms
    return output / rms


def _take_statistics(layer, inputs):
    (x,) = inputs
    axes = [0, *range(2, x.ndim)]
    variance = x.var(axes)
    layer.running_mean.copy_(x.mean(axes))
    # A floor, so that dead channels do not amplify rounding.
    layer.running_var.copy_(variance + 0.1 * variance.mean())


def random_network(architecture, shape, part=""):
    return lambda: calibrated(torchvision.models.get_model(architecture).get_submodule(part), shape)


def trained_resnet(architecture):
    def make():
        model = torchvision.models.get_model(architecture)  # timm's has the same parameter names
        weights = hf_hub_download(f"timm/{architecture}.a1_in1k", "model.safetensors")
        model.load_state_dict(load_file(weights))
        return model

    return make


class _Fields(nn.Module):
    """A transformers model that returns only some fields of its result."""

    def __init__(self, model, fields):
        super().__init__()
        self.model, self.fields = model, fields

    def forward(self, x):
        result = self.model(x)
        return tuple(result[field] for field in self.fields)


def pretrained(class_name, repository, fields, part=""):
    def make():
        model_class = getattr(transformers, class_name)
        model = model_class.from_pretrained(repository, attn_implementation="eager")
        return _Fields(model.get_submodule(part), fields)

    return make


def _double_conv(before, after):
    layers = []
    for channels in (before, after):
        conv = nn.Conv2d(channels, after, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers)


class _UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(map(_double_conv, (3, 16, 32, 64), (16, 32, 64, 128)))
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(2 * c, c, 2, 2), nn.BatchNorm2d(c), nn.ReLU())
            for c in (64, 32, 16)
        )
        self.mix = nn.ModuleList(_double_conv(2 * c, c) for c in (64, 32, 16))
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x):
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for up, mix in zip(self.up, self.mix, strict=True):
            x = mix(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def unet():
    return calibrated(_UNet(), (1, 3, 128, 128))
