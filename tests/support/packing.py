"""Writes a plain checkpoint in the published quantized formats, by rounding to the nearest.

A packer takes a weight, and returns its tensors by suffix and the f32 values that they stand for.
"""

import json
import shutil
from dataclasses import dataclass, field

import torch
from safetensors.torch import load_file, save_file

FP8_LARGEST = 448
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


@dataclass
class Fp8:
    settings: dict
    block: tuple = (None, None)  # the rows and columns that share a scale; None for all
    scale_name: str = "weight_scale"
    unused: dict = field(default_factory=dict)

    def pack(self, weight):
        rows, columns = (size or whole for size, whole in zip(self.block, weight.shape, strict=True))
        scales = torch.nn.functional.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)[0]
        scales /= FP8_LARGEST
        spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        spread = spread[: weight.shape[0], : weight.shape[1]]
        elements = (weight / spread).to(torch.float8_e4m3fn)
        tensors = {"weight": elements, self.scale_name: scales if any(self.block) else scales[0, 0]}
        unused = {name: torch.tensor(value) for name, value in self.unused.items()}
        return tensors | unused, elements.float() * spread


E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass
class Nvfp4:
    settings: dict

    def pack(self, weight):
        groups = weight.unflatten(-1, (-1, 16))
        whole = weight.abs().max() / (6 * FP8_LARGEST)
        scales = (groups.abs().amax(-1, keepdim=True) / 6 / whole).to(torch.float8_e4m3fn)
        steps = scales.float() * whole
        codes = ((groups / steps)[..., None] - E2M1).abs().argmin(-1)
        pairs = (codes[..., ::2] | codes[..., 1::2] << 4).byte().flatten(-2)
        tensors = {"weight": pairs, "weight_scale": scales[..., 0], "weight_scale_2": whole}
        return tensors | {"input_scale": torch.tensor(0.1)}, (E2M1[codes] * steps).flatten(-2)


MODEL_OPT_NVFP4 = Nvfp4({"quant_method": "modelopt", "quant_algo": "NVFP4"})


def words(values, order=range(8)):
    """Each eight along the last axis, from the lowest bits up."""
    eights = values.long().unflatten(-1, (-1, 8))[..., list(order)]
    return (eights << torch.arange(0, 32, 4)).sum(-1).int()


@dataclass
class FourBits:
    settings: dict

    def groups_of(self, inputs):
        """Layers with one input get one order, as they do from GPTQ."""
        size = self.settings["group_size"] if self.settings["group_size"] > 0 else inputs
        shuffled = torch.randperm(inputs, generator=torch.Generator().manual_seed(0))
        return (shuffled if self.settings.get("desc_act") else torch.arange(inputs)) // size

    def pack(self, weight):
        values = weight.T.contiguous()
        groups = self.groups_of(len(values))
        empty = torch.zeros(int(groups.max()) + 1, values.shape[1])
        index = groups[:, None].expand_as(values)
        low, high = (empty.scatter_reduce(0, index, values, way) for way in ("amin", "amax"))
        scales = ((high - low) / 15).clamp(min=1e-5).half()
        zeros = (-low / scales).round().clamp(0, 15)
        elements = (values / scales[groups] + zeros[groups]).round().clamp(0, 15)
        if self.settings["quant_method"] == "awq":
            tensors = {"qweight": words(elements, AWQ_ORDER), "qzeros": words(zeros, AWQ_ORDER)}
        else:
            offset = 0 if self.settings.get("checkpoint_format") == "gptq_v2" else 1
            tensors = {
                "qweight": words(elements.T).T,
                "qzeros": words((zeros - offset) % 16),
                "g_idx": groups.int(),
            }
        return tensors | {"scales": scales}, ((elements - zeros[groups]) * scales[groups]).T


def awq(group_size):
    return FourBits({"quant_method": "awq", "bits": 4, "group_size": group_size, "version": "gemm"})


def gptq(group_size, **settings):
    return FourBits({"quant_method": "gptq", "bits": 4, "group_size": group_size} | settings)


def write_packed(source, folder, packer, left_plain=()):
    """Packs the projections, and returns every tensor as it now stands, in f32."""
    stored, meant = {}, {}
    for name, values in load_file(source / "model.safetensors").items():
        module, _, member = name.rpartition(".")
        if "_proj" in module and member == "weight" and not module.endswith(left_plain):
            tensors, meant[name] = packer.pack(values.float())
            stored |= {f"{module}.{suffix}": tensor.contiguous() for suffix, tensor in tensors.items()}
        else:
            stored[name], meant[name] = values, values.float()
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors", "onnx", "runs"))
    save_file(stored, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": packer.settings}))
    return meant
