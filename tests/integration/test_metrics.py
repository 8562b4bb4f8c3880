"""/metrics, its dashboard, and the log."""

import json
import os
import re
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from support.jobs import endless, greedy, random_tokens
from support.metrics import fetch_metrics, metric, total
from support.stack import Stack
from support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
CACHE = os.environ.get("CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sluice"
AWKWARD_NAME = 'a "model" \\ é'
SECRET = "The password is swordfish"
PROMPT = random_tokens(40, seed=1)


@pytest.fixture(scope="module")
def worker(build, model_dir, kafka, redis, tmp_path_factory):
    """It has run four jobs."""
    with Stack(build, model_dir, kafka, redis, tmp_path_factory.mktemp("metrics")) as stack:
        worker = stack.start_worker(
            http=0, served_model_name=AWKWARD_NAME, log_format="json", log_level="debug", log_interval_s=1
        )
        jobs = [
            greedy(5, PROMPT),
            greedy(3, PROMPT, n=2),
            greedy(1, SECRET),
            greedy(9000, SECRET, min_tokens=9000),
        ]
        worker.streams = [stack.client.run(job) for job in jobs]
        yield worker


@pytest.fixture(scope="module")
def text(worker):
    wait_until(lambda: metric(worker, "vllm:kv_cache_usage_perc") == 0, "the engine to fall idle")
    content_type, text = fetch_metrics(worker)
    assert content_type.startswith("text/plain; version=0.0.4")
    return text


def promtool_complaints(text):
    result = subprocess.run(
        ["promtool", "check", "metrics"],
        input=text,
        capture_output=True,
        text=True,
        env={"PATH": f"{os.environ['PATH']}:{CACHE}/bin"},
    )
    assert bool(result.returncode) == bool(result.stderr)
    return result.stderr.splitlines()


def test_promtool_objects_only_to_the_colon_in_the_names_of_vllm(text):
    assert {line.split(" ", 1)[1] for line in promtool_complaints(text)} == {
        "metric names should not contain ':'"
    }
    assert promtool_complaints(text.replace("vllm:", "vllm_")) == []
    assert r'vllm:num_requests_running{model_name="a \"model\" \\ é"} 0' in text.splitlines()


def test_the_counts_are_those_of_the_streams(worker, text):
    usage = [stream.usage for stream in worker.streams[:3]]
    prompt_tokens = sum(each["prompt_tokens"] for each in usage)
    expected = {
        ("vllm:prompt_tokens_total", ""): prompt_tokens,
        ("vllm:prefix_cache_queries_total", ""): prompt_tokens,
        ("vllm:prefix_cache_hits_total", ""): 32,
        ("vllm:generation_tokens_total", ""): 5 + 2 * 3 + 1,
        ("vllm:request_success_total", '"length"'): 3,
        ("vllm:request_success_total", '"error"'): 1,
        ("vllm:time_to_first_token_seconds_count", ""): 3,
        ("vllm:request_queue_time_seconds_count", ""): 3,
        ("vllm:e2e_request_latency_seconds_bucket", 'le="7680"'): 3,
        ("vllm:e2e_request_latency_seconds_bucket", 'le="0.001"'): 0,
        ("vllm:inter_token_latency_seconds_count", ""): 4 + 2,
        ("vllm:cache_config_info", 'block_size="16"'): 1,
        ("sluice_kafka_jobs_total", '"done"'): 3,
        ("sluice_kafka_jobs_total", '"failed"'): 1,
        ("sluice_routed_jobs_total", ""): 4,
        ("sluice_partitions", ""): 4,
        ("sluice_queued_jobs", ""): 0,
        ("sluice_takeovers_total", ""): 0,
    }
    assert {key: total(text, *key) for key in expected} == expected
    phases = ["request_queue_time", "time_to_first_token", "e2e_request_latency"]
    queued, first_token, whole = (total(text, f"vllm:{phase}_seconds_sum") for phase in phases)
    reported_ms = sum(stream.last["timings"]["total_ms"] for stream in worker.streams[:3])
    assert 0 <= queued < first_token < whole <= (reported_ms + 3) / 1000


def names_in(text):
    return set(re.findall(r"\b(?:vllm:|sluice_)\w+", text))


def test_the_dashboard_names_only_metrics_that_exist(text):
    panels = json.loads((ROOT / "config/grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert queries
    for query in queries:
        assert set() < names_in(query) <= set(re.findall(r"^([\w:]+)[{ ]", text, re.MULTILINE)), query


def test_the_docs_list_every_metric(text):
    assert names_in((ROOT / "docs/metrics.md").read_text()) == set(re.findall(r"# TYPE (\S+)", text))


def test_json_has_the_state_of_the_processor(worker):
    content_type, body = fetch_metrics(worker, Accept="application/json")
    state = json.loads(body)
    assert (content_type, state["gpu_info"]) == ("application/json", None)
    cpu = state["cpu_info"]
    assert 0 <= cpu["load_percentage"] <= 100
    assert 1 <= cpu["physical_cores"] <= cpu["total_cores"] == os.cpu_count()
    assert (
        cpu["memory"]["total"] == f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.2f} GB"
    )
    assert 0 < float(cpu["memory"]["used"].removesuffix(" GB")) < float(cpu["memory"]["total"].split()[0])


def test_the_state_of_gpus_comes_from_the_drivers_library(build, tmp_path):
    def read_gpus(library):
        return subprocess.run([build / "tests/tools/read_gpus", library], capture_output=True, text=True)

    library = tmp_path / "libnvidia-ml.so.1"
    assert "cannot open" in read_gpus(library).stderr
    assert "nvmlInit" in read_gpus("libm.so.6").stderr
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/integration/fake_nvml.c"], check=True
    )
    gpu = {"name": "Fake", "temperature": "41 C", "memory": {"used": "1.50 GB", "total": "80.00 GB"}}
    assert json.loads(read_gpus(library).stdout) == [
        gpu | {"id": 0, "load": "97.00%"},
        gpu | {"id": 1, "load": None},
    ]


def test_the_log_is_json_sums_up_only_busy_times_and_has_no_prompt(worker, text):
    def summaries():
        return [line for line in map(json.loads, worker.log.splitlines()) if "tokens/s" in line["message"]]

    def idle_for_two_intervals():
        return summaries() and time.time() - datetime.fromisoformat(summaries()[-1]["time"]).timestamp() > 2.2

    wait_until(idle_for_two_intervals, "the summaries to end")
    assert summaries()[-1]["level"] == "info"
    assert any(AWKWARD_NAME in json.loads(line)["message"] for line in worker.log.splitlines())
    assert "swordfish" not in worker.log + text


def test_a_takeover_counts_its_tokens_but_not_its_prompt(stack):
    first = stack.start_worker(redis=None)
    stack.client.wait_for_tokens(stack.client.publish(endless()), 1)
    assert first.stop() == 0
    second = stack.start_worker(redis=None, http=0)
    wait_until(lambda: metric(second, "vllm:generation_tokens_total"), "the job to go on")
    assert (metric(second, "sluice_takeovers_total"), metric(second, "vllm:prompt_tokens_total")) == (1, 0)
