"""Which tokens may be sampled, and where stop strings look."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from support.jobs import STORY, chat, forced, greedy, sampled
from support.toy import CALL, CONTEXT, in_turn

CAPITAL = "The capital of France is"
WEATHER = {"type": "function", "function": {"name": "weather"}}


@pytest.fixture
def toy_client(toy_fleet):
    return toy_fleet.client


def test_only_allowed_token_ids_are_sampled(toy_client):
    stream = toy_client.run(sampled(30, allowed_token_ids=[7, 4000, 49151], logit_bias={"9": 100}))
    assert set(stream.token_ids) == {7, 4000, 49151}
    stuck = toy_client.run(sampled(allowed_token_ids=[2], min_tokens=1))
    assert (stuck.error["code"], "allowed_token_ids" in stuck.error["message"]) == ("invalid_request", True)


def test_a_bad_word_is_stopped_at_its_last_token(client):
    job = greedy(6, CAPITAL)
    plain = client.run(job)
    assert plain.text.startswith(" Paris.")
    word, phrase, of_prompt = client.run_all(
        [job | {"bad_words": [words]} for words in ("Paris", "Paris.", "is Paris")]
    )
    assert "Paris" not in word.text
    assert (phrase.token_ids[0], "Paris." in phrase.text) == (plain.token_ids[0], False)
    assert of_prompt.token_ids == plain.token_ids


def test_a_bad_word_of_white_space_is_banned_as_it_is_written(toy_client, toy_tokenizer):
    job = forced(toy_tokenizer.token_to_id("Ċ"), 1, bad_words=["\n\n", "\n\n\n"])
    assert toy_client.run(job).text == "\n"


def test_empty_strings_ask_for_nothing(toy_client):
    fields = [{}, {"stop": "", "bad_words": [""], "best_of": 0}, {"stop": ["", "dog"], "bad_words": ""}]
    plain, *others = toy_client.run_all([greedy(4, **some) for some in fields])
    assert [other.token_ids for other in others] == [plain.token_ids] * 2


def test_bans_hold_within_a_format(toy_client):
    job = sampled(n=8, structured_outputs={"regex": "[ab]"}, bad_words=["a"])
    assert toy_client.run(job).text == "b" * 8


def test_a_checkpoints_bans_are_applied_as_in_transformers(stack, model_dir, tokenizer, altered_checkpoint):
    prompt = tokenizer.encode(STORY).ids
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(model_dir, dtype=torch.float32)
    config = {"eos_token_id": [2, tokenizer.token_to_id(".")], "max_new_tokens": 16}

    def generate():
        tokens = model.generate(torch.tensor([prompt]), do_sample=False, **config)
        return tokens[0, len(prompt) :].tolist()

    # Each key changes the answer that those before it leave.
    answer = generate()
    for key, choose in [
        ("begin_suppress_tokens", lambda answer: answer[:1]),
        ("bad_words_ids", lambda answer: [[prompt[-1], answer[0]]]),
        ("suppress_tokens", lambda answer: [answer[2]]),
        ("no_repeat_ngram_size", lambda _: 1),
    ]:
        config[key] = choose(answer)
        before, answer = answer, generate()
        assert answer != before, key

    stack.start_worker(model=altered_checkpoint("generation_config.json", json.dumps(config).encode()))
    assert stack.client.run({"prompt": prompt, "temperature": 0}).token_ids == answer


def test_max_tokens_is_a_cap_that_may_pass_the_context(toy_site):
    status, answer = toy_site.post("/v1/completions", greedy(65535, [5] * (CONTEXT - 9)))
    assert (status, answer["choices"][0]["finish_reason"]) == (200, "length")
    assert answer["usage"]["total_tokens"] == CONTEXT


def test_stop_strings_pass_over_reasoning(toy_client, toy_tokenizer):
    job = chat("Hi", 3, force_think=True) | in_turn(toy_tokenizer, "dog", "</think>", "Ġdog")
    content, marker = toy_client.run_all([job | {"stop": ["og"]}, job | {"stop": ["</think>"]}])
    assert (content.reasoning, content.text, content.last["stop_reason"]) == ("dog", " d", "og")
    assert (marker.reasoning, marker.text, marker.last["stop_reason"]) == ("dog", "", "</think>")


def test_stop_strings_pass_over_calls(toy_client, toy_tokenizer):
    job = chat("Hi", 3, tools=[WEATHER], stop=["Paris", "\n", "cat"]) | in_turn(
        toy_tokenizer, "dog", CALL, "cat"
    )
    stream = toy_client.run(job)
    assert json.loads(stream.tool_calls[0]["function"]["arguments"]) == {"city": "Paris", "days": 2}
    assert (stream.text, stream.finish_reason, stream.last["stop_reason"]) == ("dog", "tool_calls", "cat")


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"stop": ["<|im_start|>"]}, "One", "<|im_start|>"),
        ({"stop": ["<|im_start|>"], "skip_special_tokens": False}, "One", "<|im_start|>"),
        ({"stop": ["<|im_start|>"], "include_stop_str_in_output": True}, "One<|im_start|>", "<|im_start|>"),
        ({"stop": ["e<|im_start|>t"]}, "On", "e<|im_start|>t"),
        ({"stop": ["<|im_start|>user"]}, "Onetwo", None),
        ({"stop": ["<|im_start|>twofold"]}, "Onetwo", None),
        ({"stop": ["<|im_start|>user", "et"]}, "On", "et"),
        ({"stop": ["im_"]}, "Onetwo", None),
    ],
)
def test_a_stop_string_may_name_a_special_token(toy_client, toy_tokenizer, fields, text, reason):
    stream = toy_client.run(greedy(3) | in_turn(toy_tokenizer, "One", "<|im_start|>", "two") | fields)
    assert (stream.text, stream.last.get("stop_reason")) == (text, reason)


def test_a_numbered_priority_is_told_the_two_levels(toy_site):
    status, body = toy_site.post("/v1/completions", greedy(priority=5))
    assert status == 400
    assert body["error"]["message"].startswith('priority must be "interactive" (or 0) or "batch"')
