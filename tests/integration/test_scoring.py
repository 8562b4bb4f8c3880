"""Reward models, through every transport, against transformers."""

import json

import pytest
import torch
from transformers import AutoModelForSequenceClassification

from support.checkpoints import change_tensors
from support.command import Sluice
from support.jobs import STORY, greedy
from support.stack import MODEL_NAME, Stack
from support.tiny_served import save_servable
from support.web import Site, start_gateway

ROUTE = "/v1/score/evaluation"
CONTEXT = 256
TEXTS = [f"{number} {STORY[: 3 * number]}" + " and so on" * (number % 7) ** 2 for number in range(30)]


def scoring(texts, **fields):
    return {"task": "score", "input": texts} | fields


def save_classifier(folder, model_dir, labels):
    kind = AutoModelForSequenceClassification
    return save_servable(folder, model_dir, kind=kind, num_labels=labels, max_position_embeddings=CONTEXT)


@torch.inference_mode()
def assert_right(scores, folder, tokenizer, texts, max_length=None):
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    ids = [tokenizer.encode(text, add_special_tokens=False).ids[:max_length] for text in texts]
    exact = torch.cat([model(torch.tensor([row])).logits for row in ids]).squeeze(1)
    torch.testing.assert_close(torch.tensor(scores), exact, rtol=0, atol=0.06)
    assert exact.std() > 0.2


@pytest.fixture(scope="module")
def reward_model(tmp_path_factory, model_dir):
    return save_classifier(tmp_path_factory.mktemp("reward"), model_dir, labels=1)


@pytest.fixture(scope="module")
def scorer(build, reward_model, kafka, tmp_path_factory):
    with Stack(build, reward_model, kafka, None, tmp_path_factory.mktemp("scorer")) as stack:
        stack.start_worker(http=0, max_num_seqs=4, max_num_batched_tokens=48, threads=1)
        yield stack
        assert stack.workers[0].stop() == 0


def test_many_texts_are_scored_in_order_whatever_the_batch_and_the_cache(scorer, reward_model, tokenizer):
    first, second = (scorer.client.run(scoring(TEXTS)) for _ in range(2))
    scores = first.last["scores"]
    assert_right(scores, reward_model, tokenizer, TEXTS)
    lengths = [len(tokenizer.encode(text, add_special_tokens=False)) for text in TEXTS]
    cached = sum((length - 1) // 16 * 16 for length in lengths)
    assert second.usage == {"prompt_tokens": sum(lengths), "completion_tokens": 0, "cached_tokens": cached}
    assert (first.finish_reason, first.token_ids, first.usage["cached_tokens"]) == ("stop", [], 0)
    assert second.last["scores"] == scores
    assert scorer.client.run(scoring(TEXTS[13], cache_salt="cold")).last["scores"] == [scores[13]]


def test_one_text_does_not_wait_for_jobs_with_thousands(build, reward_model, kafka, tmp_path):
    with Stack(build, reward_model, kafka, None, tmp_path) as stack:
        stack.start_worker(partitions=1, max_num_batched_tokens=64, threads=1, crawl_after=0)
        large = [scoring([f"{job} {text} {STORY}" for text in range(4096)]) for job in range(4)]
        *_, small = stack.client.publish_all([*large, scoring(TEXTS[13])], partition=0)
        assert len(stack.client.answer(small).last["scores"]) == 1
        assert next(iter(stack.client.streams)) == small


def test_max_length_cuts_a_text_up_to_the_whole_context(scorer, reward_model, tokenizer):
    texts = [text * 300 for text in TEXTS[1:8]]
    for length in (5, CONTEXT):
        scores = scorer.client.run(scoring(texts, max_length=length)).last["scores"]
        assert_right(scores, reward_model, tokenizer, texts, length)
    error = scorer.client.run(scoring(["short", texts[0]])).error
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("input[1]")


def test_trailing_padding_is_passed_over(scorer, reward_model, tokenizer):
    padding = tokenizer.id_to_token(0)
    texts = [padding * 2] + [padding + text + padding * 2 for text in TEXTS[:8]]
    assert_right(scorer.client.run(scoring(texts)).last["scores"], reward_model, tokenizer, texts)


def test_the_route_and_batch_lines_give_the_same_scores(build, scorer, tmp_path):
    texts = TEXTS[:6]
    expected = scorer.client.run(scoring(texts)).last["scores"]
    for site in (Site(scorer.workers[0]), start_gateway(build, scorer, tmp_path)):
        status, body = site.post(ROUTE, {"model": MODEL_NAME, "messages": texts})
        assert (status, body["object"], body["model"]) == (200, "score.evaluation", MODEL_NAME)
        assert (body["scores"], body["usage"]["completion_tokens"]) == (expected, 0)
        assert site.post(ROUTE, {"input": texts[2]})[1]["scores"] == [expected[2]]
        assert site.post(ROUTE, {"input": "a", "stream": True})[0] == 400
        assert site.post("/v1/chat/completions", {"task": "score", "messages": texts})[0] == 400

    def run_batch(name, line):
        (tmp_path / name).write_text(json.dumps(line))
        with Sluice(build, tmp_path, scorer.kafka.address, scorer.namespace) as sluice:
            assert sluice.run("batch", tmp_path / name, "-o", tmp_path / f"out-{name}").status == 0
        return json.loads((tmp_path / f"out-{name}").read_text())

    assert run_batch("plain.jsonl", scoring(texts))["scores"] == expected
    line = {"custom_id": "a", "method": "POST", "url": ROUTE, "body": {"messages": texts}}
    assert run_batch("openai.jsonl", line)["response"]["body"]["scores"] == expected


def test_what_cannot_be_scored_is_refused(scorer):
    cases = [
        (greedy(), "cannot generate"),
        ({"messages": [{"role": "user", "content": "Hi"}]}, "cannot generate"),
        ({"task": "score"}, "scoring needs a text"),
        (scoring([]), "input must be"),
        (scoring(["a"] * 4097), "input must be"),
        (scoring(["1" * 250] * 4096), "more than 1000000 tokens"),
        (scoring(["a", ""]), "input[1]"),
        (scoring(["a", 1]), "input[1]"),
        (scoring("a", n=2), "n does not go with scoring"),
    ]
    streams = scorer.client.run_all([job for job, _ in cases], validate=False)
    for stream, (_, complaint) in zip(streams, cases, strict=True):
        assert stream.error["code"] == "invalid_request"
        assert complaint in stream.error["message"]


def test_a_score_that_is_not_a_number_fails_its_job_alone(build, model_dir, kafka, tokenizer, tmp_path):
    def spoil(tensors):
        tensors["model.embed_tokens.weight"][tokenizer.token_to_id("a")] = torch.nan
        return tensors

    folder = save_classifier(tmp_path / "model", model_dir, labels=1)
    change_tensors(folder, spoil)
    with Stack(build, folder, kafka, None, tmp_path) as stack:
        stack.start_worker(max_num_seqs=2, threads=1)
        early, last, sound = stack.client.run_all([scoring(["b", "a", *TEXTS]), scoring("a"), scoring("b")])
    assert early.error["message"] == "the model's score for text 1 is not a number"
    assert early.error["code"] == last.error["code"] == "internal_error"
    assert len(sound.last["scores"]) == 1


def test_a_long_job_can_be_cancelled_or_taken_over(build, model_dir, kafka, tokenizer, tmp_path):
    folder = save_classifier(tmp_path / "model", model_dir, labels=3)
    job = scoring(TEXTS * 130)
    with Stack(build, folder, kafka, None, tmp_path) as stack:
        slow = {"max_num_batched_tokens": 1, "no_enable_prefix_caching": True}
        site = Site(stack.start_worker(http=0, **slow))
        cancelled, kept = stack.client.publish_all([job | {"id": "unwanted"}, job], partition=0)
        stack.client.wait_until(lambda: site.gauge("vllm:num_requests_waiting") > 4096, "both jobs")
        stack.client.wait_until(lambda: site.gauge("vllm:prompt_tokens_total") > 0, "a text to be counted")
        stack.client.cancel("unwanted")
        stream = stack.client.answer(cancelled)
        assert (stream.finish_reason, "scores" in stream.last) == ("cancelled", False)
        stack.client.wait_until(lambda: stack.client.streams[kept].records, "scores to be saved")
        assert stack.workers[0].stop() == 0
        second = Site(stack.start_worker(http=0))
        stream = stack.client.answer(kept)
        assert 0 < second.gauge("vllm:prompt_tokens_total") < stream.usage["prompt_tokens"]
    scores = stream.last["scores"]
    assert stream.resumed
    assert scores == scores[: len(TEXTS)] * 130
    assert_right(scores[: len(TEXTS)], folder, tokenizer, TEXTS)


def test_isolation_ends_at_the_first_score_until_the_job_has_had_two(build, reward_model, kafka, tmp_path):
    def kind(record):
        return next((mark for mark in ("resumed", "alone", "done") if mark in record), "passed")

    death = {"resumed": True}
    isolations = [{"seq": 0, "alone": True}, {"seq": 1}, {"seq": 2, "alone": True}, {"seq": 3}]
    pasts = {"new": [death] * 2, "tried": isolations + [death] * 2}
    with Stack(build, reward_model, kafka, None, tmp_path) as stack:
        client = stack.client
        site = Site(stack.start_worker(http=0, max_num_batched_tokens=1, no_enable_prefix_caching=True))
        jobs = [scoring(TEXTS * 70, id=name, reply_partition=0) for name in pasts]
        origins = client.publish_all(jobs, partition=0)
        client.wait_until(lambda: site.gauge("vllm:num_requests_waiting") > 2100, "both jobs")
        assert stack.workers[0].stop() == 0
        client.messages("tokens")
        for origin, (name, past) in zip(origins, pasts.items(), strict=True):
            empty = {"id": name, "origin": origin, "attempt": 0, "token_ids": [], "text": ""}
            first = client.streams[origin].next_seq
            records = [
                empty | note | ({"index": 0, "seq": first + note["seq"]} if "seq" in note else {})
                for note in past
            ]
            client.produce("tokens", map(json.dumps, records), key=name, partition=0)
        stack.start_worker()
        new, tried = (
            [kind(each) for each in s.records if each["attempt"] > 0 and "saved_scores" not in each]
            for s in client.answers(origins)
        )
    assert new == ["resumed", "alone", "passed", "done"]
    assert tried == ["resumed", "alone", "done"]
