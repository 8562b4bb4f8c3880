"""Models that score texts: classifiers, and value heads."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from support.checkpoints import VOCABULARY, change_tensors, random_tokens, save_tiny
from support.logits import DEVICES, Refused, our_logits

TOKENS = random_tokens(40)
LENGTHS = [1, 14, 27, 40]
STRIDE = 13


def assert_near(ours, exact):
    torch.testing.assert_close(ours, exact, rtol=0, atol=0.06)
    assert exact.std() > 0.3


def save_value_head(folder, seed=0, width=72):
    torch.manual_seed(seed)
    head = {
        "v_head.summary.weight": torch.randn(1, width) / 8,
        "v_head.summary.bias": torch.tensor([2.0 + seed]),
    }
    save_file(head, folder / "value_head.safetensors")
    return head


@torch.inference_mode()
def values_of(model, head):
    hidden = model(TOKENS[None], output_hidden_states=True).hidden_states[-1][0]
    return hidden @ head["v_head.summary.weight"].T + head["v_head.summary.bias"]


@pytest.mark.parametrize(
    ("family", "labels", "device"),
    [
        ("llama", 1, "cpu"),
        ("llama", 1, "emulator"),
        ("gemma3_text", 2, "cpu"),
        ("gpt2", 5, "cpu"),
        ("opt", 1, "cpu"),
    ],
)
def test_classifiers(build, tmp_path, family, labels, device):
    save_tiny(tmp_path, family, kind=AutoModelForSequenceClassification, num_labels=labels)
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path, dtype=torch.float32)
    with torch.inference_mode():
        exact = torch.cat([model(TOKENS[None, :length]).logits for length in LENGTHS])
    assert_near(our_logits(build, tmp_path, TOKENS, stride=STRIDE, device=device), exact)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tied", [True, False])
def test_a_value_head_beside_the_model(build, tmp_path, tied, device):
    save_tiny(tmp_path, tie_word_embeddings=tied)
    head = save_value_head(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_near(our_logits(build, tmp_path, TOKENS, device=device), values_of(model, head))
    assert our_logits(build, tmp_path, TOKENS, "--task=generate").shape[1] == VOCABULARY


def test_the_last_adapters_value_head_comes_before_the_models(build, tmp_path):
    save_tiny(tmp_path / "model")
    save_value_head(tmp_path / "model")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    model.save_pretrained(tmp_path / "adapters/reward")
    head = save_value_head(tmp_path / "adapters/reward", seed=1)
    merged = f"--adapters-dir={tmp_path / 'adapters'}"
    assert_near(our_logits(build, tmp_path / "model", TOKENS, merged), values_of(model, head))
    named = f"--lora-modules=other={tmp_path / 'adapters/reward'}"
    with pytest.raises(Refused, match="scored with the head of an adapter"):
        our_logits(build, tmp_path / "model", TOKENS, merged, named)


def test_a_generator_needs_a_head_that_fits_to_score(build, tmp_path):
    save_tiny(tmp_path)
    with pytest.raises(Refused, match="no head to score with"):
        our_logits(build, tmp_path, TOKENS, "--task=score")
    head = save_value_head(tmp_path, width=64)
    with pytest.raises(Refused, match=r"v_head.summary.weight has the shape \[1, 64\]"):
        our_logits(build, tmp_path, TOKENS)
    save_file({"v_head.summary.bias": head["v_head.summary.bias"]}, tmp_path / "value_head.safetensors")
    with pytest.raises(Refused, match=r"v_head.summary.weight is missing"):
        our_logits(build, tmp_path, TOKENS)


def test_a_classifier_needs_its_head_and_cannot_generate(build, tmp_path):
    save_tiny(tmp_path, kind=AutoModelForSequenceClassification)
    with pytest.raises(Refused, match="cannot generate"):
        our_logits(build, tmp_path, TOKENS, "--task=generate")
    change_tensors(
        tmp_path, lambda tensors: {name: tensors[name] for name in tensors if name != "score.weight"}
    )
    with pytest.raises(Refused, match=r"score.weight is missing"):
        our_logits(build, tmp_path, TOKENS)
