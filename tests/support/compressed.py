"""Packs weights with the compressed-tensors package, as llm-compressor does without calibration."""

import torch
from compressed_tensors import ModelCompressor, QuantizationConfig
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationScheme,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam


def preset(name, targets=("Linear",)):
    return preset_name_to_scheme(name, list(targets))


def weights_only(targets=("Linear",), **settings):
    return QuantizationScheme(targets=list(targets), weights=QuantizationArgs(**settings))


@torch.no_grad()
def observe(module):
    """Sets a module's scales and zero points from the range of its weights."""
    arguments = module.quantization_scheme.weights
    rows, columns = module.weight_scale.shape if module.weight_scale.dim() == 2 else (1, 1)
    blocks = module.weight.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
    low, high = blocks.amin((1, 3)), blocks.amax((1, 3))
    whole = None
    if hasattr(module, "weight_global_scale"):
        whole = module.weight_global_scale.copy_(generate_gparam(low.min(), high.max()))
    scales, zeros = calculate_qparams(low, high, arguments, whole)
    module.weight_scale.copy_(scales.view_as(module.weight_scale))
    if hasattr(module, "weight_zero_point"):
        module.weight_zero_point.copy_(zeros.view_as(module.weight_zero_point))
    for name in ("input_scale", "input_global_scale"):
        if hasattr(module, name):
            getattr(module, name).fill_(1)


def compress(model, schemes, ignore=()):
    """In place. Returns the compressor, which can write the settings and undo the packing."""
    groups = {f"group_{index}": scheme for index, scheme in enumerate(schemes)}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=list(ignore)))
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            observe(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    return compressor
