"""The checkpoints that are served, and what transformers makes of their answers. All of it is on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import transformers

from gpu_check.models import write_tokenizer
from gpu_check.verdicts import Failed
from support.checkpoints import MOE_FAMILIES, VOCABULARY, load_in_transformers, save_tiny
from support.families import DISTINCT, FEATURES, classic
from support.families.shapes import SHALLOW
from support.logits import their_logits
from support.quantized import AT_LOAD, EXACT_INPUTS, FP8_INPUTS, PUBLISHED, save_for_loading, save_published

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()
# The models are tiny, and the workers need the cores.
torch.set_num_threads(1)

# The oracle tests' limits are for all logits. The few here are noisier, and a real fault is off by far more.
SAMPLING_MARGIN = 1.5
# A row is an outlier if it is off by this share of the spread of its logits, times the case's limit.
OUTLIER = 0.05
# Rounding sends an odd token to another expert, here as in transformers.
OUTLIERS_IN_MOE = 0.15
# float16 has three more bits than bfloat16, which must not pass for it.
FLOAT16_LIMIT = 0.25
# Wide enough for the kernels and the cuBLASLt algorithms that real models get.
WIDE = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 8, "head_dim": 128}


class CaseSpec(NamedTuple):
    save: Callable  # writes the checkpoint to serve, and the plain one that it stands for
    options: tuple = ()
    limit: float = EXACT_INPUTS  # on our error, over that of transformers in bf16


def plain(family, *options, limit=EXACT_INPUTS, **settings):
    def save(folder, meant_folder):
        # The other families need all their layers, to have one of each kind.
        is_shallow = family in MOE_FAMILIES and family in classic.FAMILIES
        save_tiny(folder, family, **(SHALLOW if is_shallow else {}) | settings)
        meant_folder.symlink_to(folder)

    return CaseSpec(save, options, limit)


def published(case):
    *_, (_, gpu_limit) = PUBLISHED[case]
    return CaseSpec(partial(save_published, case=case), (), gpu_limit)


def at_load(method):
    _, (_, gpu_limit) = AT_LOAD[method]
    save = partial(save_for_loading, family="llama", method=method)
    return CaseSpec(save, (f"--quantization={method}",), gpu_limit)


CASES = (
    {"llama-wide": plain("llama", **WIDE)}
    # The longest prompts' windows start at different blocks of the split that they share.
    | {"mistral-wide": plain("mistral", **WIDE, sliding_window=100)}
    | {family: plain(family, **FEATURES.get(family, {})) for family in ["qwen3_5", *DISTINCT]}
    | {method: at_load(method) for method in AT_LOAD}
    | {case: published(case) for case in ("awq", "gptq-reordered-experts", "fp8-blocks", "nvfp4-experts")}
    | {
        "llama-float16": plain("llama", limit=FLOAT16_LIMIT, dtype=torch.float16, attention_bias=True),
        "experts-on-cpu": plain("deepseek_v3", "--experts-on-cpu"),
        "fp8-kv": plain("qwen3", "--kv-cache-dtype=fp8", limit=FP8_INPUTS),
    }
)
TOY_CASES = ["mixtral", "awq"]


def row_errors(values, tokens, exact):
    """For each row of log-probabilities of `tokens`. Its likeliest must also be those of the exact row."""
    return torch.maximum(
        (values - exact.gather(1, tokens)).abs().mean(1),
        (values.sort(1, descending=True).values - exact.topk(tokens.shape[1]).values).abs().mean(1),
    )


class Case:
    def __init__(self, name, folder):
        self.name = name
        self.folder = folder / "served"
        self._meant_folder = folder / "meant"
        self._save, self.options, limit = CASES[name]
        self._limit = SAMPLING_MARGIN * limit

    def write(self):
        self._save(self.folder, self._meant_folder)
        write_tokenizer(self.folder, VOCABULARY)

    def judge(self, jobs):
        """Holds pairs of a prompt and its answer against transformers in f32, beside transformers in bf16."""
        steps = [step for _, answer in jobs for step in answer]
        width = min(len(step.top) for step in steps)
        tops = [sorted(step.top.items(), key=lambda pair: -pair[1])[:width] for step in steps]
        tokens = torch.tensor([[token for token, _ in top] for top in tops])
        ours = torch.tensor([[value for _, value in top] for top in tops])
        exact, family = self._their_logprobs(jobs, torch.float32)
        rounded, _ = self._their_logprobs(jobs, torch.bfloat16)
        spread = exact.std(1).mean()
        our_errors = row_errors(ours, tokens, exact) / spread
        their_errors = row_errors(rounded.gather(1, tokens), tokens, exact) / spread
        outliers = len(steps) - int((our_errors <= OUTLIER * self._limit).sum())
        detail = (
            f"off by {our_errors.median():.4f} where bf16 transformers is by {their_errors.median():.4f}, "
            f"with {outliers} outliers in {len(steps)} rows"
        )
        is_close = our_errors.median() <= self._limit * their_errors.median()
        if not is_close or outliers > (OUTLIERS_IN_MOE * len(steps) if family in MOE_FAMILIES else 0):
            raise Failed(detail)
        return detail

    def _their_logprobs(self, jobs, dtype):
        """A row for each token of the answers, and the model's family."""
        model = load_in_transformers(self._meant_folder, dtype)
        rows = []
        for prompt, answer in jobs:
            text = torch.tensor(prompt + [step.token for step in answer[:-1]])
            rows.append(their_logits(model, text)[len(prompt) - 1 :])
        return torch.cat(rows).log_softmax(1), model.config.model_type
