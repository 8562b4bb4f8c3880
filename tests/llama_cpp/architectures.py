"""Each architecture, as llama.cpp's converter writes it, must give the logits of its checkpoint."""

import importlib
import json
import sys

import pytest

from support import llama_cpp
from support.checkpoints import change_config, change_tensors, random_tokens, save_tiny
from support.families import FEATURES
from support.families.mla import SCALED
from support.families.shapes import LOCAL, YARN
from support.logits import our_logits

TOKENS = random_tokens(100)
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1, 1.5, 2, 3] * 2,
    "long_factor": [4] * 8,
}
# A file has no place for some settings, which its readers take to be those of the published models.
CASES = {
    "llama": {},
    "llama-llama3-wide-heads": {},
    "llama-linear-ungrouped": {},
    "llama-f16-biases": {},
    "llama-tied-sharded": {},
    "mixtral": {},
    "qwen2-yarn": {},
    "qwen3": {},
    "qwen3_moe": {"norm_topk_prob": True},
    "gemma3_text-linear": {"query_pre_attn_scalar": 32, "sliding_window_pattern": 6, "num_hidden_layers": 6},
    "gemma3_text-no-windows": {"query_pre_attn_scalar": 32, "sliding_window_pattern": 1, "layer_types": None},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 128},
    "deepseek_v2-lite": {},
    "deepseek_v3": {},
    "glm4_moe_lite": {},
    "deepseek_v32": {},
    "glm_moe_dsa": {},
    "mistral4": {
        "rope_parameters": SCALED | {"original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.1}
    },
    "qwen3_vl": {},
    "qwen3_vl_moe": {},
    "qwen3_5": {},
    "qwen3_5_moe": {},
    "qwen3_next": {},
    "gemma4": {},
    "gemma4-experts": {},
    "gemma4_unified": {},
    "muse_glimmer": {"post_norm_eps": 1e-8},
    "mistral3": {},
    "mistral3-mistral": {},
    "gpt_oss": {},
    "glm4_moe-norms-biases-groups": {},
    "minimax_m2": {},
    "granite": {},
    "granitemoe": {},
    "granitemoehybrid": {},
    "granitemoehybrid-experts": {},
    "granitemoehybrid-mamba": {},
    "nemotron_h": {
        "layers_block_type": ["linear_attention", "moe", "full_attention"],
        "num_hidden_layers": 3,
        "moe_latent_size": 32,
    },
    "nemotron_h-dense-biases": {},
    "lfm2": {},
    "lfm2_moe": {},
    "smollm3": {"no_rope_layer_interval": 4, "num_hidden_layers": 4},
    "olmo3-no-windows": {"layer_types": ["full_attention"] * 4, "sliding_window": None},
    "olmo3": {
        "rope_parameters": {"full_attention": YARN, "sliding_attention": LOCAL | {"rope_theta": 1000.0}}
    },
}
LETTERS = {"linear_attention": "M", "full_attention": "*", "mlp": "-"}


def as_published(config):
    """The converter knows only the spellings of the published checkpoints."""
    if config["model_type"] == "granitemoehybrid":
        config["layer_types"] = [
            "mamba" if kind == "linear_attention" else "attention" for kind in config["layer_types"]
        ]
    if config["model_type"] == "nemotron_h" and not config["n_routed_experts"]:
        config["hybrid_override_pattern"] = "".join(LETTERS[kind] for kind in config["layers_block_type"])
        del config["num_experts_per_tok"]
    if config["model_type"] == "olmo3" and not config["sliding_window"]:
        config["model_type"] = "olmo2"
        config["rope_parameters"] = config["rope_parameters"]["full_attention"]
        del config["sliding_window"], config["layer_types"]
    if config["model_type"] == "gemma4_unified":
        config["text_config"]["moe_intermediate_size"] = None
    return config


@pytest.fixture(scope="module")
def converter():
    """llama.cpp's `conversion` package, over its own version of `gguf`."""
    for name in [name for name in sys.modules if name.split(".")[0] == "gguf"]:
        del sys.modules[name]
    sys.path[:0] = [str(llama_cpp.FOLDER), str(llama_cpp.FOLDER / "gguf-py")]
    return importlib.import_module("conversion")


def convert(converter, folder):
    from support.gguf_files import add_tokenizer

    change_config(folder, as_published)
    settings = converter.ModelBase.load_hparams(folder, False)
    # Through transformers' defaults, a dense Nemotron would get experts.
    own = (
        {"hparams": json.loads((folder / "config.json").read_text())}
        if settings["model_type"] == "nemotron_h"
        else {}
    )
    if settings["model_type"] == "qwen3_vl_moe":
        change_tensors(
            folder,
            lambda old: {
                name: values.mT.contiguous() if ".experts." in name else values
                for name, values in old.items()
            },
        )
    name = converter.get_model_architecture(settings, converter.ModelType.TEXT)
    # Mistral 4 is published only inside this wrapper.
    kind = converter.get_model_class("Mistral3ForConditionalGeneration" if "Mistral4" in name else name)
    kind.no_mtp = True
    model = kind(folder, sys.modules["gguf"].LlamaFileType.ALL_F32, folder / "model.gguf", **own)
    model = getattr(model, "impl", model)
    model.set_vocab = lambda: add_tokenizer(model.gguf_writer, folder / "none", model.hparams["vocab_size"])
    if "gemma" in kind.__name__.lower():
        # It cuts the embeddings to the tokenizer's size.
        tokenizer = {"model": {"vocab": [0] * model.hparams["vocab_size"]}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    model.write()
    return folder / "model.gguf"


@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_the_checkpoint(build, converter, tmp_path, case):
    save_tiny(tmp_path, case.split("-")[0], **FEATURES.get(case, {}) | CASES[case])
    exact = our_logits(build, tmp_path, TOKENS)
    errors = (our_logits(build, convert(converter, tmp_path), TOKENS) - exact).abs().mean(-1) / exact.std()
    # Only RoPE's factors and the recurrent layers' decays are rounded on the way.
    assert errors.median() < 0.005
