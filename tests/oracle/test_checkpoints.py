"""The ways that one model is written down: names, config spellings, and tensors that are not needed."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from support.checkpoints import (
    change_config,
    change_tensors,
    random_tokens,
    randomize,
    save_tiny,
    tiny_config,
)
from support.families.classic import FAMILIES
from support.logits import Refused, as_floats, our_logits, run_tool, their_logits

MULTIPLIERS = "model.layers.1.ple.ple_embedding.layer_multipliers"
TOKENS = random_tokens(60)
LINEAR = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 3.0}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 32.0, "original_max_position_embeddings": 4096}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def fingerprint(build, folder, *options):
    return run_tool(build, folder, "--action=fingerprint", *options, tokens=[1])


def without(settings, *keys):
    return {key: value for key, value in settings.items() if key not in keys}


def as_version_4(config):
    rope = config.pop("rope_parameters")
    if "full_attention" in rope:
        config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        config["sliding_window_pattern"] = 2
        rope = rope["full_attention"]
    shared = {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    scaling = without(rope, "rope_type") | {"type": rope["rope_type"]}
    old = without(config, "dtype", "layer_types") | shared
    return old | {"torch_dtype": config["dtype"], "rope_scaling": scaling}


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"rope_parameters": LINEAR}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2}),
        ("phi3", {"partial_rotary_factor": 0.5}),
        (
            "gemma3_text",
            {"rope_parameters": {"full_attention": LINEAR, "sliding_attention": {"rope_theta": 50.0}}},
        ),
    ],
)
def test_a_config_of_transformers_4_is_the_same_model(build, tmp_path, family, settings):
    save_tiny(tmp_path, family, **settings)
    before = fingerprint(build, tmp_path)
    change_config(tmp_path, as_version_4)
    assert fingerprint(build, tmp_path) == before


@pytest.mark.parametrize("family", FAMILIES)
def test_absent_settings_take_the_defaults_of_the_family(build, tmp_path, family):
    settings = without(FAMILIES[family], "sliding_window", "sliding_window_pattern", "query_pre_attn_scalar")
    settings = settings | {"vocab_size": 16, "num_hidden_layers": 6, "pad_token_id": 0}
    randomize(AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings))).save_pretrained(
        tmp_path
    )
    spelt_out = fingerprint(build, tmp_path)
    change_config(tmp_path, lambda _: settings | {"model_type": family})
    assert fingerprint(build, tmp_path) == spelt_out


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mistral", [{"sliding_window": 22}, {"layer_types": ["full_attention"] * 3}]),
        (
            "gemma3_text",
            [{"query_pre_attn_scalar": 25}, {"rope_parameters": None, "rope_local_base_freq": 9}],
        ),
        ("granite", [{"residual_multiplier": 0.4}, {"logits_scaling": 5}]),
        ("deepseek_v4", [{"hc_sinkhorn_iters": 3}, {"index_topk": 7}]),
        ("qwen4_moe_text", [{"output_gate_type": "silu"}, {"indexer_budget": 40}, {"eos_token_id": 9}]),
        ("smollm3", [{"no_rope_layers": [0, 0, 1]}]),
        ("gpt2", [{"n_head": 2}, {"layer_norm_epsilon": 0.1}]),
        (
            "deepseek_v3",
            [
                {"num_experts_per_tok": 2},
                {"n_group": 2},
                {"topk_group": 1},
                {"norm_topk_prob": False},
                {"routed_scaling_factor": 2},
                {"rope_parameters": YARN},
                {"rope_parameters": YARN | {"attention_factor": 2}},
                {"rope_parameters": YARN | {"attention_factor": 2, "mscale_all_dim": 1}},
            ],
        ),
    ],
)
def test_the_fingerprint_covers_the_arithmetic(build, tmp_path, family, changes):
    save_tiny(tmp_path, family)
    seen = [fingerprint(build, tmp_path), fingerprint(build, tmp_path, "--quantization=int8")]
    for change in changes:
        change_config(tmp_path, lambda config, change=change: config | change)
        seen.append(fingerprint(build, tmp_path))
    assert len(set(seen)) == len(seen)


def renamed(old, new):
    return lambda tensors: {name.replace(old, new, 1): values for name, values in tensors.items()}


def with_extra(*names):
    return lambda tensors: tensors | {name: torch.ones(4) for name in names}


def as_deepseek_publishes(tensors):
    for old, new in [
        ("model.", ""),
        ("embed_tokens", "embed"),
        ("hc_head.hc_", "hc_head_"),
        ("attn.norm", "attn.kv_norm"),
    ]:
        tensors = renamed(old, new)(tensors)
    return with_extra("mtp.0.hc_head_fn")(tensors)


def with_head(table):
    return lambda tensors: tensors | {"lm_head.weight": tensors[table]}


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama", renamed("model.", "")),
        ("gemma3_text", with_head("model.embed_tokens.weight")),
        ("gemma3_text", renamed("model.embed_tokens", "lm_head")),
        ("deepseek_v4", as_deepseek_publishes),
        ("qwen4_moe_text", lambda tensors: without(tensors, MULTIPLIERS)),
        ("qwen4_exp", with_extra("mtp.layers.0.self_attn.q_proj.weight", "model.visual.blocks.9.weight")),
        ("opt", renamed("model.", "")),
        ("gpt2", renamed("transformer.", "")),
        ("gpt2", with_extra("transformer.h.1.attn.bias", "transformer.h.1.attn.masked_bias")),
        ("deepseek_v3", with_extra("model.layers.3.eh_proj.weight", "model.layers.3.mlp.gate.weight")),
    ],
)
def test_other_names_and_unused_tensors_change_nothing(build, tmp_path, family, change):
    save_tiny(tmp_path, family)
    expected = our_logits(build, tmp_path, TOKENS)
    change_tensors(tmp_path, change)
    assert torch.equal(our_logits(build, tmp_path, TOKENS), expected)


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("qwen2", renamed("0.self_attn.k_proj.bias", "x"), "layers.0.self_attn.k_proj.bias is missing"),
        ("qwen2", with_extra("model.layers.0.self_attn.o_proj.bias"), "o_proj.bias has no place"),
        ("gemma3_text", with_extra("vision_tower.weight"), "vision_tower.weight has no place"),
        ("qwen4_moe_text", renamed("shard_2", "shard_3"), "ngram_embedding.shard_2.weight is missing"),
        (
            "qwen4_moe_text",
            lambda tensors: tensors | {MULTIPLIERS: tensors[MULTIPLIERS] + 2},
            "layer_multipliers is not what config.json implies",
        ),
        ("mixtral", renamed("experts.3.w2", "experts.4.w2"), "experts.3.w2.weight is missing"),
        ("deepseek_v2", with_extra("model.layers.3.eh_proj.weight"), "eh_proj.weight has no place"),
        ("deepseek_v3", with_extra("model.layers.4.eh_proj.weight"), "eh_proj.weight has no place"),
    ],
)
def test_missing_and_left_over_tensors_are_errors(build, tmp_path, family, change, message):
    save_tiny(tmp_path, family)
    change_tensors(tmp_path, change)
    with pytest.raises(Refused, match=message):
        our_logits(build, tmp_path, TOKENS)


@pytest.mark.parametrize("family", ["mixtral", "deepseek_v3"])
def test_experts_may_be_stacked(build, tmp_path, family):
    save_tiny(tmp_path / "apart", family)
    save_tiny(tmp_path / "stacked", family, saving={"save_original_format": False})
    assert b'experts.gate_up_proj"' in (tmp_path / "stacked/model.safetensors").read_bytes()
    for option in ("--quantization=none", "--quantization=int8"):
        apart, stacked = (our_logits(build, tmp_path / name, TOKENS, option) for name in ("apart", "stacked"))
        assert torch.equal(apart, stacked)


def test_a_table_of_ngrams_may_be_fp8_with_one_scale_for_all_its_pieces(build, tmp_path):
    def changing_pieces(change, extra):
        return lambda tensors: (
            extra
            | {name: change(values) if ".shard_" in name else values for name, values in tensors.items()}
        )

    save_tiny(tmp_path, "qwen4_moe_text")
    change_tensors(
        tmp_path, changing_pieces(lambda values: (values * 64).to(torch.float8_e4m3fn).bfloat16() / 64, {})
    )
    expected = our_logits(build, tmp_path, TOKENS), our_logits(build, tmp_path, TOKENS[:9], device="emulator")
    scale = {
        MULTIPLIERS.replace("layer_multipliers", "ngram_embedding.weight_scale"): torch.tensor(
            [1 / 64]
        ).bfloat16()
    }
    change_tensors(tmp_path, changing_pieces(lambda values: (values * 64).to(torch.float8_e4m3fn), scale))
    assert torch.equal(our_logits(build, tmp_path, TOKENS), expected[0])
    assert torch.equal(our_logits(build, tmp_path, TOKENS[:9], device="emulator"), expected[1])


def assert_near(ours, exact):
    assert (ours - exact).abs().mean() < 0.02 * exact.std()


@pytest.mark.parametrize("original_names", [True, False])
@pytest.mark.parametrize("tied", [True, False])
def test_gemma_with_a_vision_tower(build, tmp_path, original_names, tied):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "gemma3",
        text_config=tiny_config("gemma3_text", tie_word_embeddings=tied).to_dict(),
        vision_config=vision | {"image_size": 28, "patch_size": 14},
        mm_tokens_per_image=4,
        tie_word_embeddings=tied,
    )
    model = randomize(AutoModelForImageTextToText.from_config(config))
    model.save_pretrained(tmp_path, save_original_format=original_names)
    assert_near(our_logits(build, tmp_path, TOKENS), their_logits(model, TOKENS))


def test_longrope_takes_the_long_factors_only_for_a_longer_context(build, tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1, 1.5, 2, 2.5], "long_factor": [2, 5, 9, 20]}
    settings = {"original_max_position_embeddings": 32, "partial_rotary_factor": 0.5, "rope_parameters": rope}
    save_tiny(tmp_path, "phi3", **settings)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_near(our_logits(build, tmp_path, TOKENS[:32]), their_logits(model, TOKENS[:32]))
    long = our_logits(build, tmp_path, TOKENS)
    assert_near(long, their_logits(model, TOKENS))
    assert torch.equal(our_logits(build, tmp_path, TOKENS[:32], "--max-model-len=33"), long[:32])
    assert fingerprint(build, tmp_path, "--max-model-len=32") != fingerprint(
        build, tmp_path, "--max-model-len=33"
    )


@pytest.mark.parametrize("head_dim", [64, 80, 128, 256])
@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "default", "rope_theta": 100000},
        LINEAR,
        LLAMA3,
        LLAMA3 | {"factor": 32.0},
        YARN,
        YARN | {"beta_fast": 16, "beta_slow": 2, "truncate": False, "attention_factor": 1.25},
        YARN | {"mscale": 1.0, "mscale_all_dim": 0.707},
    ],
)
def test_rope_frequencies(build, tmp_path, rope, head_dim):
    config = tiny_config("llama", head_dim=head_dim, rope_parameters=rope, max_position_embeddings=131072)
    config.save_pretrained(tmp_path)
    theirs = LlamaRotaryEmbedding(config)
    expected = torch.cat([theirs.inv_freq, torch.tensor([theirs.attention_scaling])])
    # The power function of torch is sometimes one bit off the correctly rounded one.
    torch.testing.assert_close(
        as_floats(run_tool(build, tmp_path, "--action=rope")), expected, rtol=2**-22, atol=0
    )
