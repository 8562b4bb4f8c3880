"""Adapters that PEFT saved, against PEFT's own results."""

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from support.checkpoints import change_tensors, random_tokens, save_tiny
from support.logits import DEVICES, Refused, distance, our_batch, our_logits, run_tool, their_logits
from support.packing import gptq, write_packed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = random_tokens(24)
EVERYTHING = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear"}
ODD_RANK = {"r": 3, "lora_alpha": 5, "target_modules": ["k_proj", "up_proj", "down_proj"], "use_rslora": True}
PATTERNS = {
    "r": 4,
    "target_modules": ["q_proj", "v_proj", "up_proj"],
    "rank_pattern": {r"layers\.[01]\.self_attn\.v_proj": 12, "v_proj": 2, "proj": 5},
    "alpha_pattern": {"q_proj": 3, "^model.layers.2.mlp.up_proj": 12.5},
}
SAVED = {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}
HEAD = {"r": 2, "lora_alpha": 4, "target_modules": ["lm_head"]}


def load_base(folder, kind=AutoModelForCausalLM, **settings):
    return kind.from_pretrained(folder, dtype=torch.float32, **settings)


@torch.no_grad()
def save_adapter(base, folder, settings, safe=True, **options):
    """With terms about half as large as the weights."""
    torch.manual_seed(sum(folder.name.encode()))
    model = get_peft_model(base, LoraConfig(**settings))
    for name, values in model.named_parameters():
        if "lora_B" in name:
            values.normal_(0, 0.3 / values.shape[1] ** 0.5)
        elif "modules_to_save" in name:
            values += torch.randn_like(values) * (values.std() / 2 + (0.2 if values.dim() == 1 else 0))
    model.save_pretrained(folder, safe_serialization=safe, **options)


def load_adapters(base, folders):
    model = PeftModel.from_pretrained(load_base(base), folders[0], folders[0].name)
    for folder in folders[1:]:
        model.load_adapter(folder, folder.name)
    return model.eval()


def expectations(model, names):
    """For each adapter, its exact logits and the mean error that bf16 gives them."""

    def run_each():
        for name in names:
            model.set_adapter(name)
            yield their_logits(model, TOKENS)

    exact = list(run_each())
    model.bfloat16()
    return [(logits, distance(rounded, logits)[1]) for logits, rounded in zip(exact, run_each(), strict=True)]


def assert_matches(ours, expectation, without, limit=1):
    exact, their_error = expectation
    assert distance(ours, exact)[1] <= limit * their_error
    assert distance(without, exact)[1] > 5 * their_error, "the adapter does too little to be checked"


def check_named(build, base, folders, expected):
    """Each is right in one batch with the others and the base model, whose bits none of them changes."""
    options = [f"--lora-modules={folder.name}={folder}" for folder in folders]
    for device in DEVICES:
        numbers = range(len(folders) + 1)
        without, *adapted = our_batch(
            build, base, TOKENS, *options, adapters=numbers, chunks=[24, 7], device=device
        )
        for ours, expectation in zip(adapted, expected, strict=True):
            assert_matches(ours, expectation, without)
        assert torch.equal(our_logits(build, base, TOKENS, device=device), without)
        assert torch.equal(
            our_batch(build, base, TOKENS, options[0], adapters=[1], device=device)[0], adapted[0]
        )


@pytest.mark.parametrize(
    ("family", "settings", "adapters"),
    [
        ("llama", {}, [EVERYTHING, ODD_RANK, PATTERNS, HEAD]),
        ("qwen2", {"tie_word_embeddings": True}, [HEAD, EVERYTHING]),
        ("gemma3_text", {}, [EVERYTHING]),
        (
            "gemma4",
            {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 2, "num_kv_shared_layers": 1},
            [EVERYTHING],
        ),
        ("phi3", {}, [EVERYTHING]),
        ("qwen3_5_text", {"linear_num_value_heads": 8}, [EVERYTHING]),
        ("lfm2", {}, [EVERYTHING]),
        (
            "nemotron_h",
            {"layers_block_type": ["mlp", "linear_attention", "full_attention", "mlp"]},
            [EVERYTHING | {"target_modules": ["in_proj", "q_proj", "up_proj"]}],
        ),
        ("granite", {}, [EVERYTHING]),
        ("qwen4_text", {"linear_num_value_heads": 8, "indexer_budget": 512}, [EVERYTHING]),
        ("opt", {}, [EVERYTHING]),
        ("gpt2", {}, [EVERYTHING | {"fan_in_fan_out": True}]),
        (
            "deepseek_v2",
            {"first_k_dense_replace": 3},
            [{"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"]}],
        ),
    ],
)
def test_named_adapters_in_one_batch(build, tmp_path, family, settings, adapters):
    base = tmp_path / "base"
    save_tiny(base, family, **settings)
    folders = [tmp_path / f"adapter{i}" for i in range(len(adapters))]
    for folder, adapter in zip(folders, adapters, strict=True):
        save_adapter(load_base(base), folder, adapter, safe=adapter is not ODD_RANK)
    expected = expectations(load_adapters(base, folders), [folder.name for folder in folders])
    check_named(build, base, folders, expected)


@pytest.mark.parametrize(
    ("combination", "adapters"),
    [
        ("svd", [EVERYTHING, ODD_RANK, PATTERNS]),
        ("svd", [EVERYTHING | {"r": 24}] * 3),
        ("cat", [EVERYTHING, ODD_RANK, PATTERNS]),
        ("linear", [EVERYTHING, ODD_RANK | {"r": 8}, EVERYTHING]),
    ],
)
def test_merging(build, tmp_path, monkeypatch, combination, adapters):
    base = tmp_path / "base"
    save_tiny(base)
    weights = {"first": 0.7, "second": -0.4, "unset": 1.0}
    monkeypatch.setenv("first", "0.7")
    monkeypatch.setenv("second", "-0.4")
    folders = [tmp_path / "adapters" / name for name in weights]
    for folder, adapter in zip(folders, adapters, strict=True):
        save_adapter(load_base(base), folder, adapter)
    model = load_adapters(base, folders)
    model.add_weighted_adapter(list(weights), list(weights.values()), "merged", combination)
    [expected] = expectations(model, ["merged"])
    options = [f"--adapters-dir={tmp_path / 'adapters'}", f"--combination-type={combination}"]
    without = our_logits(build, base, TOKENS)
    for device in DEVICES:
        assert_matches(our_logits(build, base, TOKENS, *options, device=device), expected, without)

    fingerprint = run_tool(build, base, "--action=fingerprint", *options, tokens=TOKENS)
    monkeypatch.setenv("first", "0.71")
    assert run_tool(build, base, "--action=fingerprint", *options, tokens=TOKENS) != fingerprint


def expectation_of(base, folder):
    return expectations(load_adapters(base, [folder]), [folder.name])[0]


@pytest.mark.parametrize(
    ("family", "settings", "lists"),
    [
        ("llama", {"hidden_size": 552, "num_hidden_layers": 1}, [["embed_tokens", "lm_head", "up_proj"]]),
        ("gemma3_text", {}, [["embed_tokens"], ["lm_head"], ["embed_tokens", "lm_head"]]),
    ],
)
def test_named_adapters_bring_whole_modules(build, tmp_path, family, settings, lists):
    """One model is wider than a term's largest rank. The other ties its head and scales its embeddings."""
    base = tmp_path / "base"
    save_tiny(base, family, **settings)
    folders = [tmp_path / f"adapter{i}" for i in range(len(lists))]
    for folder, modules in zip(folders, lists, strict=True):
        save_adapter(
            load_base(base),
            folder,
            SAVED | {"modules_to_save": modules},
            save_embedding_layers=len(modules) == 1,
        )
    expected = [expectation_of(base, folder) for folder in folders]
    check_named(build, base, folders, expected)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (
            "gpt2",
            {
                "target_modules": ["c_attn"],
                "modules_to_save": ["wte", "c_fc", "ln_1", "ln_f"],
                "fan_in_fan_out": True,
            },
        ),
        ("gemma3_text", SAVED | {"modules_to_save": ["embed_tokens", "norm"], "ensure_weight_tying": True}),
    ],
)
def test_a_merged_adapter_brings_norms_and_biases_too(build, tmp_path, monkeypatch, family, settings):
    base, adapter = tmp_path / "base", tmp_path / "adapters/only"
    save_tiny(base, family)
    save_adapter(load_base(base), adapter, settings)
    option = f"--adapters-dir={adapter.parent}"
    without = our_logits(build, base, TOKENS)
    assert_matches(our_logits(build, base, TOKENS, option), expectation_of(base, adapter), without)
    monkeypatch.setenv("only", "0")
    assert torch.equal(our_logits(build, base, TOKENS, option), without)


def test_a_merge_adds_one_adapters_terms_to_what_another_saved(build, tmp_path):
    """Their terms have the same outputs, in a fused matrix and in a gated one."""
    base, saving, adding = tmp_path / "base", tmp_path / "adapters/saving", tmp_path / "adapters/adding"
    save_tiny(base, num_hidden_layers=1)
    save_adapter(load_base(base), saving, SAVED | {"modules_to_save": ["k_proj", "up_proj"]})
    save_adapter(load_base(base), adding, {"target_modules": ["k_proj", "gate_proj", "up_proj"]})
    both = PeftModel.from_pretrained(load_adapters(base, [saving]).merge_and_unload(), adding, "adding")
    [expected] = expectations(both.eval(), ["adding"])
    options = [f"--adapters-dir={saving.parent}", "--combination-type=cat"]
    without = our_logits(build, base, TOKENS)
    for device in DEVICES:
        assert_matches(our_logits(build, base, TOKENS, *options, device=device), expected, without)


@pytest.mark.parametrize("tied", [False, True])
def test_unchanged_embeddings_change_nothing(build, tmp_path, tied):
    base = tmp_path / "base"
    save_tiny(base, tie_word_embeddings=tied)
    logits = []
    for saved in (False, True):
        save_adapter(load_base(base), tmp_path / "adapter", EVERYTHING, save_embedding_layers=saved)
        logits += our_batch(build, base, TOKENS, f"--lora-modules=a={tmp_path / 'adapter'}", adapters=[1])
    assert torch.equal(*logits)


def test_an_adapter_on_a_quantized_model(build, tmp_path):
    plain, packed, adapter = (tmp_path / name for name in ("plain", "packed", "adapter"))
    save_tiny(plain)
    meant = write_packed(plain, packed, gptq(32, desc_act=True))
    change_tensors(plain, lambda _: {name: values.contiguous() for name, values in meant.items()})
    save_adapter(load_base(plain), adapter, EVERYTHING)
    [expected] = expectations(load_adapters(plain, [adapter]), ["adapter"])
    for device in DEVICES:
        without, ours = our_batch(
            build, packed, TOKENS, f"--lora-modules=a={adapter}", adapters=[0, 1], device=device
        )
        assert_matches(ours, expected, without, limit=2.5)  # the CPU rounds the inputs to int8


def test_a_reward_adapter_brings_its_score_head(build, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapters/reward"
    save_tiny(base)
    classifier = load_base(base, AutoModelForSequenceClassification, num_labels=2)
    save_adapter(classifier, adapter, EVERYTHING | {"task_type": "SEQ_CLS"})
    model = PeftModel.from_pretrained(
        load_base(base, AutoModelForSequenceClassification, num_labels=2), adapter
    )
    with torch.inference_mode():
        exact = model.eval()(TOKENS[None]).logits[0]
    for device in DEVICES:
        ours = our_logits(build, base, TOKENS, f"--adapters-dir={adapter.parent}", device=device)[-1]
        torch.testing.assert_close(ours, exact, rtol=0, atol=0.01)


def test_a_value_heads_adapter_may_save_the_head_that_is_not_used(build, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapters/reward"
    save_tiny(base)
    width = load_base(base).config.hidden_size
    scores = []
    for saved in (False, True):
        save_adapter(load_base(base), adapter, EVERYTHING, save_embedding_layers=saved)
        head = {"v_head.summary.weight": torch.ones(1, width), "v_head.summary.bias": torch.ones(1)}
        save_file(head, adapter / "value_head.safetensors")
        scores.append(our_logits(build, base, TOKENS, f"--adapters-dir={adapter.parent}"))
    assert torch.equal(*scores)


def test_what_peft_saves_and_cannot_be_applied(build, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    save_tiny(base, attention_bias=True)
    resized = load_base(base)
    resized.resize_token_embeddings(resized.config.vocab_size + 8, mean_resizing=False)
    retrained = load_base(base)
    retrained.lm_head.weight.data[5, 5] += 0.01
    for model, settings, words in [
        (load_base(base), EVERYTHING | {"use_dora": True}, "use_dora true"),
        (load_base(base), EVERYTHING | {"bias": "lora_only"}, "a trained bias"),
        (
            load_base(base),
            SAVED | {"modules_to_save": ["norm"]},
            "norm.weight is a trained norm.*--adapters-dir",
        ),
        (resized, SAVED, "lm_head.weight does not have the shape of the model's, as after adding tokens"),
        (load_base(base), {"target_modules": ["embed_tokens"]}, "embed_tokens"),
        (retrained, HEAD, "differs from the model's"),
        (load_base(base, num_hidden_layers=4), EVERYTHING, "it changes layers.3"),
    ]:
        save_adapter(model, adapter, settings)
        with pytest.raises(Refused, match=words):
            our_logits(build, base, TOKENS, f"--lora-modules=a={adapter}")


def test_linear_needs_equal_ranks(build, tmp_path):
    save_tiny(tmp_path / "base")
    for name, settings in {"first": EVERYTHING, "second": ODD_RANK}.items():
        save_adapter(load_base(tmp_path / "base"), tmp_path / "adapters" / name, settings)
    with pytest.raises(Refused, match="equal ranks, not 8 and 3"):
        run_tool(
            build,
            tmp_path / "base",
            f"--adapters-dir={tmp_path / 'adapters'}",
            "--combination-type=linear",
            tokens=TOKENS,
        )
