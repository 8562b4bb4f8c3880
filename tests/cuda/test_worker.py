"""The worker as nvcc builds it, where there is no GPU, and as the emulator runs it."""

import json
import re
import shutil
import subprocess

import numpy
import pytest
from safetensors.numpy import save_file

from support.services import Service
from support.stack import ALLOW_SHORT_SESSIONS, SHORT_SESSION, Stack
from support.web import Site
from support.worker import Worker, environment, flags

SMALL = {"max_model_len": 64, "max_num_seqs": 4, "max_num_batched_tokens": 32, "kv_cache_mib": 1}


@pytest.fixture
def answer(build, toy_model):
    def run(where, *arguments, **variables):
        command = [build / "cuda" / where / "sluice-worker", *flags(model=toy_model, prompt="abc", **SMALL)]
        variables = environment(**{"LOCAL_RANK": "", "CUDA_VISIBLE_DEVICES": ""} | variables)
        return subprocess.run(
            [*command, *arguments], env=variables, capture_output=True, text=True, timeout=60
        )

    return run


def test_a_cuda_build_runs_on_the_cpu_where_there_is_no_gpu(answer):
    result = answer("gpu")
    assert result.returncode == 0
    assert re.search("running on the CPU .*because (.* NVIDIA driver|CUDA finds no GPU)", result.stderr)


def test_asking_for_cuda_never_runs_on_the_cpu(answer):
    result = answer("gpu", "--device", "cuda")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--device cuda needs a GPU" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "variables", "logged"),
    [
        ([], {}, r"on cuda:0 \(Emulated GPU, 128 MiB, bfloat16\), because it is the first GPU"),
        (
            ["--dtype", "half", "--enforce-eager"],
            {"LOCAL_RANK": "1"},
            r"on cuda:1 .* float16\), as LOCAL_RANK",
        ),
        (["--device", "cuda:1"], {"LOCAL_RANK": "0"}, "on cuda:1 .* as --device asks"),
        (["--device", "cpu"], {}, "on the CPU .* as --device asks"),
        ([], {"EMULATED_DEVICES": "0", "LOCAL_RANK": "3"}, "on the CPU .* because CUDA finds no GPU"),
        (["--enforce-eager"], {"EMULATED_FAILING_GRAPH": "1"}, "on cuda:0"),
    ],
)
def test_the_log_says_which_device_and_why(answer, arguments, variables, logged):
    result = answer("emulated", *arguments, **variables)
    assert result.returncode == 0, result.stderr
    assert re.search(logged, result.stderr)


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["--device", "cuda:2"], {}, "names no GPU: they are numbered 0 to 1"),
        ([], {"LOCAL_RANK": "2"}, "LOCAL_RANK must be a GPU's number, from 0 to 1"),
        ([], {"LOCAL_RANK": "one"}, "LOCAL_RANK must be"),
        (["--gpu-memory-utilization", "0.1"], {}, "out of memory.*raise --gpu-memory-utilization"),
        (["--tensor-parallel-size", "2"], {}, "--tensor-parallel-size above 1"),
        (
            [],
            {"EMULATED_WRONG_MATMULS": "1"},
            "cuda:0 did not pass its self-test: it disagrees with the CPU",
        ),
    ],
)
def test_a_gpu_that_cannot_serve_is_an_error(answer, arguments, variables, message):
    result = answer("emulated", *arguments, **variables)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(message, result.stderr)


def test_the_log_names_the_slow_matmuls(answer):
    """The emulated library refuses every algorithm at 32 rows."""
    slow = re.findall(r"a \d+ x \d+ bfloat16 matrix takes a slower product (.*)", answer("emulated").stderr)
    assert set(slow) == {"at 1 of 6 batch sizes, from 32 to 32 rows"}
    assert "slower product" not in answer("emulated", "--max-num-batched-tokens", "16").stderr


@pytest.mark.parametrize(
    ("arguments", "logged"),
    [
        ([], "does not sum a 64 x 64 bfloat16 matrix as our kernels do"),
        (["--quantization", "int8"], "no algorithm of cuBLASLt keeps the bits of a 64 x 64 int8 matrix"),
    ],
)
def test_the_log_says_when_the_library_sums_in_another_order(answer, arguments, logged):
    assert logged in answer("emulated", *arguments, EMULATED_OTHER_ORDER="1").stderr
    assert logged not in answer("emulated", *arguments).stderr


def test_the_log_says_when_a_faster_algorithm_has_other_bits(answer):
    result = answer("emulated", "--max-num-batched-tokens", "16", EMULATED_DISSENTING_ALGORITHM="1")
    assert "takes a slower product at 1 of 5 batch sizes, from 16 to 16 rows" in result.stderr


def test_after_a_device_error_another_worker_finishes_the_stream(build, toy_model, tmp_path):
    job = {"prompt": [1, 2, 3], "max_tokens": 50, "temperature": 1, "seed": 1, "ignore_eos": True}
    with (
        Service("kafka", tmp_path, ALLOW_SHORT_SESSIONS) as kafka,
        Stack(build / "cuda/emulated", toy_model, kafka, None, tmp_path) as stack,
    ):
        failing = stack.start_worker(*SHORT_SESSION, variables={"EMULATED_FAILING_GRAPH": "40"}, **SMALL)
        failing.may_exit = True
        origin = stack.client.publish(job)
        assert failing.wait() == 1
        assert "GPU 0 failed while" in failing.log
        stack.start_worker(*SHORT_SESSION, **SMALL)
        stream = stack.client.answer(origin)
        assert stream.resumed and len(stream.token_ids) == 50
        assert stream.token_ids == stack.client.run(job).token_ids


def test_scores_are_those_of_the_cpu(build, toy_model, tmp_path):
    folder = shutil.copytree(toy_model, tmp_path / "model")
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    weight = numpy.random.default_rng(0).normal(0, width**-0.5, [1, width]).astype("float32")
    head = {"v_head.summary.weight": weight, "v_head.summary.bias": numpy.ones(1, "float32")}
    save_file(head, folder / "value_head.safetensors")
    texts = ["abc" * count + "defghi"[count % 6] for count in range(0, 18, 3)] + ["b", "cd", "x y"]

    def scores(device):
        options = flags(model=folder, device=device, http=0, **SMALL)
        worker = Worker([build / "cuda/emulated/sluice-worker", *options], tmp_path / f"{device}.log")
        try:
            return Site(worker).post("/v1/score/evaluation", {"input": texts})[1]["scores"]
        finally:
            worker.kill()

    expected = scores("cpu")
    assert numpy.std(expected) > 0.2
    assert scores("cuda") == pytest.approx(expected, abs=0.05)
