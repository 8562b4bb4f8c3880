"""Sluice and its peers as OpenAI servers on loopback, each at its best settings."""

import json
import os
import socket
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from support.llama_cpp import convert
from support.worker import Worker

MODEL_NAME = "m"
START_TIMEOUT_S = 1200
POLL_S = 0.002
CONTEXT = 4096
TORCH_ON_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "PYTHONPATH": str(Path(__file__).with_name("avx2_only")),
}
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    name: str
    command: tuple  # the port is appended
    variables: dict = field(default_factory=dict)
    settled: str = ""  # in its log once it has reached its full speed


def sluice(build, model, *options):
    command = [
        build / "sluice-worker",
        "--model",
        model,
        "--served-model-name",
        MODEL_NAME,
        "--device",
        "cpu",
    ]
    command = (*command, "--speculative-tokens", "0", *options, "--http")
    if "int8" in options:
        return Server("Sluice int8", command)
    return Server("Sluice", command, settled="packed the weights")


def cores():
    return sorted(os.sched_getaffinity(0))


def gguf_of(peers, model):
    """Made by llama.cpp's own converter, once for each checkpoint."""
    path = peers / f"{model.name}.gguf"
    return path if path.exists() else convert(model, path)


def llama_cpp(peers, model, avx2, workload):
    """A slot holds one prefix, so the workloads with long prompts do best with two."""
    slots = {"single": 1, "chat": 32}.get(workload.name, 2)
    context = max(workload.prompt_tokens(each) + each.output_tokens for each in workload.requests) + 64
    options = f"-fa on -np {slots} -c {slots * context} -t {len(cores())} --no-warmup --host 127.0.0.1 --port"
    return Server(
        "llama.cpp",
        (peers / "llama.cpp/build/bin/llama-server", "-m", gguf_of(peers, model), *options.split()),
        {"LD_LIBRARY_PATH": str(peers / "llama.cpp/avx2/bin")} if avx2 else {},
    )


def vllm(peers, model, avx2):
    """Without instructions for bfloat16, its matmuls are faster in float32."""
    dtype = "float32" if avx2 else "bfloat16"
    options = f"--served-model-name {MODEL_NAME} --dtype {dtype} --max-model-len {CONTEXT} --host 127.0.0.1"
    variables = {
        "VLLM_TARGET_DEVICE": "cpu",
        "VLLM_CPU_KVCACHE_SPACE": "4",
        "VLLM_CPU_OMP_THREADS_BIND": ",".join(map(str, cores())),
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": str(len(cores())),
        "LD_PRELOAD": f"libtcmalloc_minimal.so.4:{peers}/venv/lib/libiomp5.so",
    } | (TORCH_ON_AVX2 if avx2 else {})
    return Server("vLLM", (peers / "venv/bin/vllm", "serve", model, *options.split(), "--port"), variables)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(url):
    body = json.dumps({"model": MODEL_NAME, "prompt": "The capital of France is", "max_tokens": 1})
    request = urllib.request.Request(
        f"{url}/completions", body.encode(), {"Content-Type": "application/json"}
    )
    try:
        with LOOPBACK.open(request) as response:
            return bool(json.load(response)["choices"])
    except (urllib.error.URLError, ConnectionError):
        return False


@contextmanager
def running(server, log_path):
    """Gives its URL, and the seconds from its start to its first token."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    started = time.monotonic()
    process = Worker([*server.command, str(port)], log_path, server.variables)
    try:
        while not answers(url):
            process.check()
            waited_s = time.monotonic() - started
            assert waited_s < START_TIMEOUT_S, f"{server.name} does not answer:\n{process.log}"
            time.sleep(max(POLL_S, waited_s / 100))
        start_s = time.monotonic() - started
        process.wait_for_log(server.settled, START_TIMEOUT_S)
        yield url, start_s
    finally:
        process.stop()
