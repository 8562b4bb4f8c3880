"""echo and prompt_logprobs. tests/unit/engine/test_same_answers.c has chunks and preemption."""

from itertools import pairwise

import pytest
import torch
from tokenizers import pre_tokenizers, processors
from transformers import AutoModelForCausalLM

from support.jobs import STORY, forced, greedy, random_tokens
from support.stack import MODEL_NAME, SHORT_SESSION
from support.toy import toy_tokenizer_of, write_toy
from support.web import Site, events, read_answer

TEXT = "The capital of France is Paris, and 今日は天気 is Japanese."


def test_a_prompts_logprobs_and_ranks_are_transformers_also_when_it_is_cached(client, model_dir, tokenizer):
    prompt = tokenizer.encode(TEXT * 2).ids
    client.run(greedy(1, prompt))
    stream, plain = client.run_all([greedy(3, prompt, prompt_logprobs=2), greedy(3, prompt)])
    assert plain.usage["cached_tokens"] > stream.usage["cached_tokens"] == 0
    assert (stream.joined("prompt_token_ids"), stream.token_ids) == (prompt, plain.token_ids)

    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(model_dir, dtype=torch.float32)
    with torch.no_grad():
        rows = model(torch.tensor([prompt])).logits[0].log_softmax(-1)
    first, *entries = stream.joined("prompt_logprobs")
    assert first is None
    for token, entry, row in zip(prompt[1:], entries, rows[:-1], strict=True):
        assert {1, 2, entry[str(token)]["rank"]} == {value["rank"] for value in entry.values()}
        for other, value in entry.items():
            wanted = row[int(other)]
            assert value["logprob"] == pytest.approx(wanted.item(), abs=0.15)
            assert (row > wanted + 0.2).sum() < value["rank"] <= (row > wanted - 0.2).sum()


def test_an_answer_that_is_sent_back_as_a_prompt_has_the_same_logprobs(client, tokenizer):
    answer = client.run(greedy(12, temperature=1, seed=1, logprobs=3))
    prompt = tokenizer.encode(STORY).ids + answer.token_ids
    echoed = client.run(greedy(0, prompt, echo=True, logprobs=3))
    entries = echoed.joined("echo_logprobs")[-12:]
    offsets = [entry.pop("text_offset") for entry in entries]
    assert (entries, offsets[0]) == (answer.logprobs, len(STORY))
    assert (echoed.prompt_text, echoed.text) == (STORY + answer.text, "")
    assert (echoed.finish_reason, echoed.usage["completion_tokens"]) == ("length", 0)


@pytest.mark.parametrize("stream", [True, False])
def test_a_takeover_in_mid_prompt_repeats_and_loses_nothing(stack, toy, stream):
    options = {"model": toy, "threads": 1, "max_num_seqs": 8}
    job = greedy(3, random_tokens(400, 1), echo=True, logprobs=5, prompt_logprobs=5, n=2, stream=stream)
    first = stack.start_worker(*SHORT_SESSION, crawl_after=8, **options)
    origin = stack.client.publish(job)
    topic = "tokens" if stream else "journal"
    stack.client.wait_until(
        lambda: sum(b"prompt_logprobs" in m.value() for m in stack.client.messages(topic)) > 2, "a part"
    )
    first.kill()
    stack.start_worker(*SHORT_SESSION, **options)
    taken_over, undisturbed = stack.client.answer(origin), stack.client.run(job)
    assert taken_over.last["attempt"] > 0
    for index in (0, 1):
        ours, theirs = taken_over.choice(index), undisturbed.choice(index)
        assert ours.joined("prompt_token_ids") == job["prompt"]
        assert ours.prompt_text == theirs.prompt_text
        for name in ("prompt_logprobs", "echo_logprobs", "token_ids"):
            assert ours.joined(name) == theirs.joined(name)


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_completions_echo_in_openais_shape_whole_and_streamed(toy_site, toy_tokenizer, max_tokens):
    prompts = [TEXT, "Hi"]
    job = greedy(max_tokens, prompts, echo=True, logprobs=2, prompt_logprobs=0, n=2)
    status, whole = toy_site.post("/v1/completions", job)
    assert (status, whole["usage"]["completion_tokens"]) == (200, 4 * max_tokens)
    with toy_site.begin(job) as connection:
        pieces = [choice for chunk in events(read_answer(connection)) for choice in chunk["choices"]]

    for choice in whole["choices"]:
        prompt = prompts[choice["index"] // 2]
        ids = toy_tokenizer.encode(prompt).ids
        logprobs = choice["logprobs"]
        assert choice["text"].startswith(prompt)
        assert (choice["finish_reason"], len(logprobs["tokens"])) == ("length", len(ids) + max_tokens)
        assert (
            logprobs["token_logprobs"][0]
            is logprobs["top_logprobs"][0]
            is choice["prompt_logprobs"][0]
            is None
        )
        by_id = [
            entry[str(id)]["logprob"]
            for id, entry in zip(ids[1:], choice["prompt_logprobs"][1:], strict=True)
        ]
        assert by_id == logprobs["token_logprobs"][1 : len(ids)]
        for token, offset in zip(logprobs["tokens"][: len(ids)], logprobs["text_offset"], strict=False):
            assert token.startswith("bytes:") or prompt[offset:].startswith(token)

        own = [piece for piece in pieces if piece["index"] == choice["index"]]
        assert "".join(piece["text"] for piece in own) == choice["text"]
        assert [entry for piece in own for entry in piece.get("prompt_logprobs", [])] == choice[
            "prompt_logprobs"
        ]
        for name, values in logprobs.items():
            assert [
                value for piece in own if piece["logprobs"] for value in piece["logprobs"][name]
            ] == values


def test_text_offsets_slice_the_echoed_text_whatever_the_tokenizer_adds(stack, model_dir, tmp_path):
    tokenizer = toy_tokenizer_of(model_dir)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    (tmp_path / "toy").mkdir()
    site = Site(stack.start_worker(model=write_toy(model_dir, tokenizer, tmp_path / "toy"), http=0))
    pieces = ["", "Once", " café", "<|im_end|>", "upon", " a"]
    job = forced(tokenizer.token_to_id("dog"), 2) | {"prompt": "".join(pieces), "echo": True, "logprobs": 0}
    [choice] = site.post("/v1/completions", job)[1]["choices"]
    assert choice["logprobs"]["tokens"][:2] == ["<|im_start|>", " Once"]
    offsets = choice["logprobs"]["text_offset"]
    assert [choice["text"][start:end] for start, end in pairwise([*offsets, None])] == [*pieces, "dog", "dog"]


def test_a_slow_reader_pauses_its_job_in_mid_prompt_and_loses_nothing(toy_fleet):
    site = toy_fleet.worker
    job = greedy(2, random_tokens(1000, 2), prompt_logprobs=20, n=2)
    with site.begin(job, receive_bytes=4096) as connection:
        site.wait_for_gauge("sluice_http_paused_streams", 1)
        pieces = [choice for chunk in events(read_answer(connection)) for choice in chunk["choices"]]
    for choice in site.post("/v1/completions", job)[1]["choices"]:
        own = [piece for piece in pieces if piece["index"] == choice["index"]]
        assert [entry for piece in own for entry in piece.get("prompt_logprobs", [])] == choice[
            "prompt_logprobs"
        ]


def test_a_chat_has_its_prompts_logprobs_beside_its_choices(toy_site):
    answer = toy_site.openai.chat.completions.create(
        model=MODEL_NAME,
        messages=[{"role": "user", "content": "Hi"}],
        max_tokens=2,
        n=2,
        extra_body={"prompt_logprobs": 1},
    )
    assert len(answer.prompt_logprobs) == answer.usage.prompt_tokens
    assert set(next(iter(answer.prompt_logprobs[1].values()))) == {"logprob", "rank", "decoded_token"}


def test_parts_of_characters_are_told_apart_in_a_completions_logprobs(stack):
    site = Site(stack.start_worker(http=0))
    job = greedy(4, "今日は天", logprobs=5)
    logprobs = site.post("/v1/completions", job)[1]["choices"][0]["logprobs"]
    assert logprobs["token_logprobs"][0] == pytest.approx(-1.65, abs=0.05)
    for token, logprob, top, entry in zip(
        logprobs["tokens"],
        logprobs["token_logprobs"],
        logprobs["top_logprobs"],
        stack.client.run(job).logprobs,
        strict=True,
    ):
        assert top[token] == logprob
        assert [bytes_of(key) for key in top] == [bytes(other["bytes"]) for other in entry["top_logprobs"]]


def bytes_of(token):
    return bytes.fromhex(token[6:].replace("\\x", "")) if token.startswith("bytes:") else token.encode()
