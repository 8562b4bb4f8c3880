"""lm-evaluation-harness on a small multiple-choice task, against its own transformers back end."""

import json

import pytest

from support.stack import MODEL_NAME
from support.web import Site, start_gateway

# The first choice is right. The model knows only some.
QUESTIONS = {
    "The capital of France is": ["Paris", "Berlin", "a kind of cheese"],
    "Water freezes at": ["zero degrees Celsius", "noon", "a hundred degrees Celsius"],
    "The Japanese word for weather is": ["天気", "sushi", "rain"],
    "Seventeen times three is": ["fifty-one", "three", "twenty"],
    "Bees make": ["honey", "milk", "bricks"],
}


def evaluate(model, folder):
    import lm_eval
    from lm_eval.tasks import TaskManager

    task = {
        "task": "facts",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "facts.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    report = lm_eval.simple_evaluate(
        model, tasks=[task], task_manager=TaskManager(include_defaults=False), bootstrap_iters=0
    )
    scores = [report["results"]["facts"][name] for name in ("acc,none", "acc_norm,none")]
    answers = [answer for sample in report["samples"]["facts"] for answer in sample["filtered_resps"]]
    return scores, [logprob for logprob, _ in answers], [is_greedy for _, is_greedy in answers]


@pytest.mark.usefixtures("offline")
def test_a_worker_and_a_gateway_get_transformers_score(build, stack, model_dir, tmp_path):
    import torch
    from lm_eval.models.huggingface import HFLM
    from lm_eval.models.openai_completions import LocalCompletionsAPI

    rows = [
        {"question": question, "choices": choices, "answer": 0} for question, choices in QUESTIONS.items()
    ]
    (tmp_path / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    torch.set_num_threads(1)
    reference = HFLM(str(model_dir), dtype="float32", device="cpu", batch_size=16)
    scores, logprobs, greedy = evaluate(reference, tmp_path)
    assert 0 < scores[0] < 1
    assert set(greedy) == {True, False}

    for site in (Site(stack.start_worker(http=0)), start_gateway(build, stack, tmp_path)):
        served = LocalCompletionsAPI(
            base_url=f"{site.url}/v1/completions",
            model=MODEL_NAME,
            tokenizer=str(model_dir),
            tokenizer_backend="huggingface",
            batch_size=8,
        )
        assert evaluate(served, tmp_path) == (scores, pytest.approx(logprobs, abs=0.15), greedy)
