"""Model shapes, and checkpoints of them with random weights. Needs only the standard library."""

import json
import math
import random
import string
import struct
from dataclasses import dataclass

AWQ_GROUP = 128
ELEMENT_BYTES = {"BF16": 2, "F16": 2, "I32": 4}
# A prime number of values is repeated, so that neighbouring rows differ.
NOISE_VALUES = 65537
# One for each token. Qwen3.5 always gets a byte-level decoder, which would change most other Latin letters.
CHARACTERS = [*string.ascii_lowercase, *map(chr, range(0x4E00, 0x5000))]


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
    context: int = 8192
    awq: bool = False

    @property
    def awq_group(self):
        return math.gcd(AWQ_GROUP, self.hidden, self.intermediate)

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

    def stored_matrix(self, outputs, inputs):
        if not self.awq:
            return {"weight": ("BF16", (outputs, inputs))}
        groups = inputs // self.awq_group
        return {
            "qweight": ("I32", (inputs, outputs // 8)),
            "qzeros": ("I32", (groups, outputs // 8)),
            "scales": ("F16", (groups, outputs)),
        }

    def tensors(self):
        """The type and the shape of each."""
        table, norm = ("BF16", (self.vocabulary, self.hidden)), ("BF16", (self.hidden,))
        tensors = {"model.embed_tokens.weight": table, "model.norm.weight": norm}
        if not self.tied:
            tensors["lm_head.weight"] = table
        for layer in range(self.layers):
            for name, shape in self.layer_matrices().items():
                for member, tensor in self.stored_matrix(*shape).items():
                    tensors[f"model.layers.{layer}.{name}.{member}"] = tensor
            for name in ("input_layernorm", "post_attention_layernorm"):
                tensors[f"model.layers.{layer}.{name}.weight"] = norm
        return tensors


LLAMA_8B = Model("Llama-3.1-8B", 32, 4096, 14336, 32, 8, 128, 128256, tied=False, context=131072)
LLAMA_1B = Model("Llama-3.2-1B", 16, 2048, 8192, 32, 8, 64, 128256, tied=True)
SMALL = Model("0.6B", 28, 1024, 3072, 16, 8, 128, 151936, tied=True)
TOY = Model("toy", 2, 64, 96, 4, 2, 16, 300, tied=False)


def bfloat16(value):
    return struct.pack("<f", value)[2:]


def tensor_bytes(dtype, shape):
    return ELEMENT_BYTES[dtype] * math.prod(shape)


def checkpoint_bytes(model):
    return sum(tensor_bytes(*tensor) for tensor in model.tensors().values())


def fillings(model):
    """The bytes that are repeated in each kind of tensor."""
    source, spread = random.Random(1), model.hidden**-0.5
    return {
        "weight": b"".join(bfloat16(source.gauss(0, spread)) for _ in range(NOISE_VALUES)) * 16,
        "norm": bfloat16(1) * model.hidden,
        # Even nibbles have a mean of 7.5 and a spread of 4.6.
        "qweight": source.randbytes(4 * NOISE_VALUES) * 8,
        "qzeros": bytes(source.choices([0x77, 0x78, 0x87, 0x88], k=NOISE_VALUES)),
        "scales": struct.pack("<e", spread / 4.6) * NOISE_VALUES,
    }


def write_weights(model, path):
    header, size = {}, 0
    for name, (dtype, shape) in model.tensors().items():
        end = size + tensor_bytes(dtype, shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    # As in a published file, the tensors are aligned.
    text += b" " * (-len(text) % 8)
    filling_of = fillings(model)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, (dtype, shape) in model.tensors().items():
            filling = filling_of["norm" if len(shape) == 1 else name.rpartition(".")[2]]
            whole, rest = divmod(tensor_bytes(dtype, shape), len(filling))
            file.writelines([filling] * whole + [filling[:rest]])


def write_config(model, folder):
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
        "max_position_embeddings": model.context,
        "rms_norm_eps": 1e-5,
        "dtype": "bfloat16",
    }
    if model.awq:
        scheme = {"quant_method": "awq", "bits": 4, "group_size": model.awq_group, "version": "gemm"}
        config["quantization_config"] = scheme
    (folder / "config.json").write_text(json.dumps(config))


def write_tokenizer(folder, count=26):
    vocabulary = {character: token for token, character in enumerate(CHARACTERS[:count])}
    files = {
        "tokenizer.json": {
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
            "decoder": {"type": "Fuse"},
        },
        "tokenizer_config.json": {"chat_template": "{{ messages[-1].content }}"},
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))


def token_of(text):
    return CHARACTERS.index(text)


def write_checkpoint(model, folder):
    write_config(model, folder)
    write_tokenizer(folder)
    write_weights(model, folder / "model.safetensors")
