"""Every key of transformers' generation_config.json has been decided on: applied, harmless, or refused."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from transformers import GenerationConfig

from support.toy import toy_tokenizer_of, write_toy
from support.worker import environment

DEFAULTS = "temperature top_p top_k min_p repetition_penalty max_new_tokens do_sample eos_token_id"
RULES = "min_new_tokens min_length no_repeat_ngram_size suppress_tokens begin_suppress_tokens bad_words_ids"
APPLIED = f"{DEFAULTS} {RULES} stop_strings".split()

REFUSED = {
    "num_beams": 4,
    "penalty_alpha": 0.6,
    "dola_layers": "high",
    "constraints": [{}],
    "force_words_ids": [[5]],
    "guidance_scale": 1.5,
    "typical_p": 0.9,
    "epsilon_cutoff": 0.001,
    "eta_cutoff": 0.001,
    "top_h": 0.4,
    "encoder_repetition_penalty": 1.2,
    "encoder_no_repeat_ngram_size": 2,
    "exponential_decay_length_penalty": [5, 1.1],
    "sequence_bias": [[[5], 1.0]],
    "forced_bos_token_id": 0,
    "forced_eos_token_id": 0,
    "token_healing": True,
    "watermarking_config": {"bias": 2},
}

HARMLESS = {
    "the job's to set": "max_length max_time num_return_sequences",
    "only with beams": "early_stopping length_penalty num_beam_groups diversity_penalty low_memory",
    "only for padding, an encoder, or no prompt": "pad_token_id decoder_start_token_id bos_token_id",
    "the same tokens": "renormalize_logits remove_invalid_values",
    "what else to return": """output_attentions output_hidden_states output_scores output_logits
        return_dict_in_generate""",
    "how to compute": """use_cache cache_implementation cache_config max_cache_len compile_config
        disable_compile continuous_batching_config prefill_chunk_size""",
    "speculation": """use_mtp is_assistant num_assistant_tokens num_assistant_tokens_schedule speculation_type
        assistant_confidence_threshold prompt_lookup_num_tokens max_matching_ngram_size assistant_early_exit
        assistant_lookbehind target_lookbehind assistant_ensemble_weight""",
    "about the file": "_from_model_config _commit_hash transformers_version",
}
HARMLESS_KEYS = " ".join(HARMLESS.values()).split()


@pytest.fixture(scope="module")
def run(build, model_dir, tmp_path_factory):
    """Answers a prompt under a generation_config.json."""
    folder = write_toy(model_dir, toy_tokenizer_of(model_dir), tmp_path_factory.mktemp("toy"))

    def run(config, *arguments):
        (folder / "generation_config.json").write_text(
            json.dumps({"do_sample": False, "max_new_tokens": 6} | config)
        )
        command = [build / "sluice-worker", "--model", folder, "--threads", "1", "--prompt", "Hi", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment(), check=False)

    return run


def test_each_key_of_transformers_is_decided_and_documented():
    assert set(vars(GenerationConfig())) <= {*APPLIED, *REFUSED, *HARMLESS_KEYS}
    docs = (Path(__file__).resolve().parents[2] / "docs/jobs.md").read_text()
    assert {*APPLIED, *REFUSED} <= set(re.findall(r'`"?(\w+)', docs))


def test_harmless_keys_and_transformers_own_defaults_change_nothing(run):
    plain = run({})
    assert plain.returncode == 0, plain.stderr
    usual = GenerationConfig._get_default_generation_params()
    assert run(usual | dict.fromkeys(HARMLESS_KEYS, 3)).stdout == plain.stdout


@pytest.mark.parametrize(
    "config",
    [
        {"do_sample": False, "top_k": 50, "typical_p": 0.9, "epsilon_cutoff": 1e-5, "eta_cutoff": 6e-4},
        {"do_sample": True, "top_k": 1, "penalty_alpha": 0.6},
        {"min_length": -1, "num_beams": 1, "chat_format": "chatml", "generation_kwargs": {}, "top_h": None},
    ],
)
def test_keys_that_transformers_would_not_use_change_nothing(run, config):
    result = run(config)
    assert (result.returncode, result.stdout) == (0, run({}).stdout), result.stderr


def test_a_key_that_cannot_be_applied_is_refused_by_name_until_it_is_overridden(run):
    for key, value in REFUSED.items():
        result = run({key: value, "do_sample": key != "penalty_alpha"})
        assert (result.returncode != 0, f"{key} is not supported" in result.stderr) == (True, True), key
    assert run(REFUSED, "--override-generation-config", json.dumps(dict.fromkeys(REFUSED))).returncode == 0
