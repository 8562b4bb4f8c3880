"""Jobs that tokenize, detokenize or render, and the fields that change a prompt."""

import pytest
from transformers import AutoTokenizer

from support.jobs import chat, greedy, random_tokens

QUESTION = {"role": "user", "content": "What is the capital of France?"}
CONTEXT = 8192


@pytest.fixture(scope="module")
def reference(model_dir):
    return AutoTokenizer.from_pretrained(model_dir)


def tokens_of(client, job, task="render"):
    stream = client.run(job | {"task": task})
    assert (stream.error, stream.token_ids, stream.text) == (None, [], "")
    assert stream.usage["prompt_tokens"] == len(stream.joined("prompt_token_ids"))
    return stream.joined("prompt_token_ids")


@pytest.mark.parametrize("stream", [True, False])
def test_a_text_far_past_the_context_goes_to_tokens_and_back(client, tokenizer, stream):
    text = "<|im_start|>今日は天気 " + " ".join(map(str, range(9000)))
    tokens = tokens_of(client, {"prompt": text, "stream": stream}, "tokenize")
    assert tokens == tokenizer.encode(text).ids
    spelt = client.run({"task": "detokenize", "tokens": tokens, "stream": stream})
    assert (spelt.prompt_text, spelt.last["settings"]) == (text, {"max_model_len": CONTEXT})
    assert client.run({"task": "detokenize", "tokens": []}).finish_reason == "stop"


def test_an_empty_text_can_be_counted_but_not_continued(toy_site):
    status, answer = toy_site.post("/tokenize", {"prompt": ""})
    assert (status, answer["count"], answer["tokens"]) == (200, 0, [])
    assert toy_site.post("/v1/completions", {"prompt": ""})[0] == 400


def test_render_gives_the_prompt_and_the_settings_that_a_job_would_have(client, reference):
    job = chat(QUESTION["content"], 65535, n=3, top_p=0.9, stop=["x"], seed=5)
    prompt = reference.apply_chat_template([QUESTION], add_generation_prompt=True, return_dict=False)
    assert tokens_of(client, job) == prompt
    settings = client.run(job | {"task": "render"}).last["settings"]["sampling_params"]
    wanted = {"n": 3, "top_p": 0.9, "stop": ["x"], "seed": 5, "max_tokens": CONTEXT - len(prompt), "min_p": 0}
    assert {name: settings[name] for name in wanted} == wanted
    too_long = client.run({"task": "render", "prompt": [5] * CONTEXT})
    assert too_long.error["code"] == "context_length_exceeded"


@pytest.mark.parametrize("begun", ["The capital is", "It is ", "", "<|im_end|>"])
def test_continue_final_message_leaves_the_last_turn_open(client, reference, begun):
    messages = [QUESTION, {"role": "assistant", "content": begun}]
    tokens = tokens_of(client, {"messages": messages, "continue_final_message": True})
    wanted = reference.apply_chat_template(messages, continue_final_message=True, tokenize=False)
    assert reference.decode(tokens) == wanted
    assert tokens.count(reference.convert_tokens_to_ids("<|im_end|>")) == 2


def test_force_think_opens_no_second_reasoning_in_a_message_that_is_continued(toy_fleet):
    messages = [QUESTION, {"role": "assistant", "content": "<think>It is"}]
    job = {"messages": messages, "continue_final_message": True, "max_tokens": 1, "temperature": 0}
    forced = job | {"force_think": True}
    assert tokens_of(toy_fleet.client, forced) == tokens_of(toy_fleet.client, job)
    assert toy_fleet.client.run(forced).reasoning


def test_a_chat_echoes_the_message_that_it_continues(client):
    job = chat(QUESTION["content"], 3, echo=True)
    begun = [QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    continued = job | {"messages": begun, "continue_final_message": True}
    plain, stream, both = client.run_all([job, continued, continued | {"add_generation_prompt": True}])
    assert plain.prompt_text == ""
    assert (stream.prompt_text + stream.text).startswith("The capital of France is Paris")
    assert "cannot both be true" in both.error["message"]


@pytest.mark.parametrize(
    ("length", "fields", "kept"),
    [
        (100, {"truncate_prompt_tokens": 7}, 7),
        (100, {"truncate_prompt_tokens": 1000}, 100),
        (CONTEXT - 5, {"truncate_prompt_tokens": -1, "max_tokens": 16}, CONTEXT - 16),
        (CONTEXT - 5, {"truncate_prompt_tokens": -1, "max_tokens": 65535}, CONTEXT - 5),
        (CONTEXT + 5, {"truncate_prompt_tokens": -1}, CONTEXT * 3 // 4),
    ],
)
def test_truncate_prompt_tokens_keeps_the_end(client, length, fields, kept):
    prompt = random_tokens(length, 1)
    assert tokens_of(client, {"prompt": prompt} | fields) == prompt[-kept:]


def test_a_text_that_is_cut_is_answered_and_echoed_as_its_end(client):
    job = greedy(4, "word " * 9000 + "\nOnce upon a time", truncate_prompt_tokens=4, echo=True)
    cut, short = client.run_all([job, greedy(4, "Once upon a time")])
    assert (cut.prompt_text, cut.token_ids) == ("Once upon a time", short.token_ids)


def test_a_templates_settings_beside_a_prompt_only_earn_a_warning(client):
    job = greedy(chat_template_kwargs={"enable_thinking": False}, reasoning_effort="low")
    stream, plain = client.run_all([job, greedy()])
    assert stream.token_ids == plain.token_ids
    assert sorted(line.split()[0] for line in stream.last["warnings"]) == [
        "chat_template_kwargs",
        "reasoning_effort",
    ]
