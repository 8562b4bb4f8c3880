"""Model shapes, and checkpoints of them with random weights. Needs only the standard library."""

import json
import math
import random
import struct
from dataclasses import dataclass

CONTEXT = 8192


@dataclass(frozen=True)
class Model:
    name: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    tied: bool

    def layer_matrices(self):
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "self_attn.q_proj": (queries, self.hidden),
            "self_attn.k_proj": (keys, self.hidden),
            "self_attn.v_proj": (keys, self.hidden),
            "self_attn.o_proj": (self.hidden, queries),
            "mlp.gate_proj": (self.intermediate, self.hidden),
            "mlp.up_proj": (self.intermediate, self.hidden),
            "mlp.down_proj": (self.hidden, self.intermediate),
        }

    def tensors(self):
        table = (self.vocabulary, self.hidden)
        shapes = {"model.embed_tokens": table, "model.norm": (self.hidden,)}
        if not self.tied:
            shapes["lm_head"] = table
        norms = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (self.hidden,))
        for layer in range(self.layers):
            for name, shape in (self.layer_matrices() | norms).items():
                shapes[f"model.layers.{layer}.{name}"] = shape
        return {f"{name}.weight": shape for name, shape in shapes.items()}


LLAMA_8B = Model("Llama-3.1-8B", 32, 4096, 14336, 32, 8, 128, 128256, tied=False)
LLAMA_1B = Model("Llama-3.2-1B", 16, 2048, 8192, 32, 8, 64, 128256, tied=True)
SMALL = Model("0.6B", 28, 1024, 3072, 16, 8, 128, 151936, tied=True)
TOY = Model("toy", 2, 64, 96, 4, 2, 16, 300, tied=False)


def bfloat16(value):
    return struct.pack("<f", value)[2:]


def write_weights(model, path):
    header, size = {}, 0
    for name, shape in model.tensors().items():
        end = size + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    # A prime number of values, repeated, so that neighbouring rows differ.
    source = random.Random(1)
    noise = b"".join(bfloat16(source.gauss(0, model.hidden**-0.5)) for _ in range(65537)) * 16
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in model.tensors().values():
            if len(shape) == 1:
                file.write(bfloat16(1) * shape[0])
                continue
            whole, rest = divmod(2 * math.prod(shape), len(noise))
            file.writelines([noise] * whole + [noise[:rest]])


def write_checkpoint(model, folder):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": model.layers,
        "hidden_size": model.hidden,
        "intermediate_size": model.intermediate,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "head_dim": model.head_size,
        "vocab_size": model.vocabulary,
        "tie_word_embeddings": model.tied,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-5,
        "dtype": "bfloat16",
    }
    letters = {chr(ord("a") + number): number for number in range(26)}
    files = {
        "config.json": config,
        "tokenizer.json": {
            "model": {"type": "BPE", "vocab": letters, "merges": []},
            "decoder": {"type": "Fuse"},
        },
        "tokenizer_config.json": {"chat_template": "{{ messages[-1].content }}"},
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    write_weights(model, folder / "model.safetensors")
