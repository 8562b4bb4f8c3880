"""Tiny random checkpoints that a worker can serve: they have the real model's tokenizer."""

import shutil

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from support.checkpoints import save_tiny

VOCABULARY = 49152


def save_servable(folder, model_dir, files=("tokenizer.json",), **settings):
    save_tiny(folder, vocab_size=VOCABULARY, **settings)
    for name in files:
        shutil.copy(model_dir / name, folder)
    return folder


@torch.no_grad()
def save_random_adapter(base, folder, seed):
    """Returns the base model with it."""
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    for name, values in model.named_parameters():
        if "lora_B" in name:
            values.normal_(0, 0.2)
    model.save_pretrained(folder)
    return model.eval()
