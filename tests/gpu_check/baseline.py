"""The ceilings, and a plain PyTorch server to compare with: SDPA, and a CUDA graph of the decode step.

It runs equal jobs in fixed batches over a contiguous KV cache, and a decode step attends, under a mask, to
all of that cache. On the CPU, for tests, it records no graph, and the workloads are the toy ones.

    python -m gpu_check.baseline DEVICE WORKLOAD_NAME...

prints a line of JSON for the ceilings, and then one for each workload.
"""

import gc
import itertools
import json
import math
import sys
import time

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpu_check.workloads import workloads_for

DTYPE = torch.bfloat16
MOST_STREAMS = 1024
PREFILL_ROWS = 8192
TIMED_STEPS = 20


def seconds(device, action, repeats=1):
    torch.get_device_module(device).synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        action()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - started) / repeats


def ceilings(device):
    """Bytes a second of a copy, counting both ways, and operations a second of a large matmul."""
    side = 8192 if device == "cuda" else 64
    source = torch.randn(8 * side, side, dtype=DTYPE, device=device)
    target = torch.empty_like(source)
    copy_s = min(seconds(device, lambda: target.copy_(source), 10) for _ in range(5))
    matmul_s = min(seconds(device, lambda: source[:side] @ source[-side:].T, 10) for _ in range(5))
    return {"bytes_per_s": 2 * source.nbytes / copy_s, "operations_per_s": 2 * side**3 / matmul_s}


class Llama:
    def __init__(self, model, device):
        def matrix(rows, columns):
            return torch.randn(rows, columns, dtype=DTYPE, device=device) * columns**-0.5

        self.model = model
        self.device = device
        self.table = matrix(model.vocabulary, model.hidden)
        self.head = self.table if model.tied else matrix(model.vocabulary, model.hidden)
        self.scale = torch.ones(model.hidden, dtype=DTYPE, device=device)
        self.frequencies = 1e4 ** (-torch.arange(0, model.head_size, 2, device=device) / model.head_size)
        self.layers = [
            {
                "qkv": matrix((model.heads + 2 * model.kv_heads) * model.head_size, model.hidden),
                "output": matrix(model.hidden, model.heads * model.head_size),
                "gate_up": matrix(2 * model.intermediate, model.hidden),
                "down": matrix(model.hidden, model.intermediate),
            }
            for _ in range(model.layers)
        ]

    def cache_shape(self, streams, length):
        return self.model.layers, 2, streams, self.model.kv_heads, length, self.model.head_size

    def new_cache(self, streams, length):
        return torch.randn(self.cache_shape(streams, length), dtype=DTYPE, device=self.device)

    def norm(self, rows):
        return functional.rms_norm(rows, self.scale.shape, self.scale, 1e-5)

    def attend(self, queries, keys, values, positions, cache):
        """Many positions are a whole prompt. A cache of one stream is read by every stream."""
        streams, _, length, size = queries.shape
        cache[0].index_copy_(2, positions, keys[: cache.shape[1]])
        cache[1].index_copy_(2, positions, values[: cache.shape[1]])
        if length > 1:
            return functional.scaled_dot_product_attention(
                queries, keys, values, is_causal=True, enable_gqa=True
            )
        # A KV head's queries stand as rows, so that its keys are read once.
        grouped = queries.reshape(streams, self.model.kv_heads, -1, size)
        keys, values = cache.expand(-1, streams, -1, -1, -1)
        seen = torch.arange(keys.shape[2], device=self.device).view(1, 1, 1, -1) <= positions
        # Keys that all streams share have a stride of 0, which cuDNN may refuse.
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return functional.scaled_dot_product_attention(grouped, keys, values, seen).reshape(queries.shape)

    def logits(self, tokens, positions, cache):
        """Of the last position."""
        model = self.model
        angles = positions[:, None] * self.frequencies
        cosine = torch.cat([angles.cos(), angles.cos()], -1).to(DTYPE)
        sine = torch.cat([-angles.sin(), angles.sin()], -1).to(DTYPE)
        residual = self.table[tokens]
        for weights, layer_cache in zip(self.layers, cache, strict=True):
            qkv = functional.linear(self.norm(residual), weights["qkv"])
            heads = qkv.unflatten(-1, (-1, model.head_size)).transpose(1, 2)
            rotary, values = heads.split([model.heads + model.kv_heads, model.kv_heads], 1)
            rotary = rotary * cosine + rotary.roll(model.head_size // 2, -1) * sine
            queries, keys = rotary.split([model.heads, model.kv_heads], 1)
            attended = self.attend(queries, keys, values, positions, layer_cache)
            residual = residual + functional.linear(attended.transpose(1, 2).flatten(2), weights["output"])
            gate, up = functional.linear(self.norm(residual), weights["gate_up"]).chunk(2, -1)
            residual = residual + functional.linear(functional.silu(gate) * up, weights["down"])
        return functional.linear(self.norm(residual[:, -1]), self.head)


class Batch:
    def __init__(self, llama, streams, cache):
        self.llama = llama
        self.cache = cache
        self.tokens = torch.randint(llama.model.vocabulary, (streams, 1), device=llama.device)
        self.position = torch.zeros(1, dtype=torch.long, device=llama.device)
        self.step = self.decode
        self.decode()
        if llama.device == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.decode()
            self.step = graph.replay

    def decode(self):
        self.tokens.copy_(self.llama.logits(self.tokens, self.position, self.cache).argmax(-1, keepdim=True))
        self.position += 1

    def prefill_seconds(self, length):
        """Of all its streams. They go in groups that take equally long, so one group is timed."""
        llama = self.llama
        positions = torch.arange(length, device=llama.device)
        group = max(1, min(len(self.tokens), PREFILL_ROWS // length))
        prompts = torch.randint(llama.model.vocabulary, (group, length), device=llama.device)

        def prefill():
            self.tokens[:group] = llama.logits(prompts, positions, self.cache[:, :, :group]).argmax(-1, True)

        prefill()
        return seconds(llama.device, prefill) * len(self.tokens) / group

    def step_seconds(self):
        """At the end of the cache. Under the mask, a step takes as long at any position."""
        length = self.cache.shape[-2]
        steps = min(TIMED_STEPS, length - 1)
        self.position.fill_(length - steps - 1)
        self.step()
        return seconds(self.llama.device, self.step, steps)


def streams_that_fit(llama, length):
    if llama.device != "cuda":
        return MOST_STREAMS
    stream_bytes = math.prod(llama.cache_shape(1, length)) * DTYPE.itemsize
    return max(1, min(MOST_STREAMS, int(0.8 * torch.cuda.mem_get_info()[0]) // stream_bytes))


def measure(llama, workload):
    if workload.kind == "steps":
        streams, shared, own, _ = workload.sizes
        # Streams on one prefix read one copy of it, but each for itself.
        return (
            1e3
            * Batch(llama, streams, llama.new_cache(1 if shared else streams, shared + own)).step_seconds()
        )
    count, prompt, output = workload.sizes
    # Every batch would take as long, so one is timed.
    streams = count // math.ceil(count / streams_that_fit(llama, prompt + output))
    batch = Batch(llama, streams, llama.new_cache(streams, prompt + output))
    step_s = batch.step_seconds()
    total_s = (batch.prefill_seconds(prompt) + (output - 1) * step_s) * count / streams
    figures = {"step_ms": 1e3 * step_s, "tokens_per_s": count * output / total_s, "total_s": total_s}
    return figures[workload.figure]


def release_memory(device):
    # A Batch refers to itself, through its `step`.
    gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()


@torch.inference_mode()
def main(device, *names):
    print(json.dumps(ceilings(device)), flush=True)
    workloads = [workload for workload in workloads_for(toy=device == "cpu") if workload.name in names]
    for model, group in itertools.groupby(workloads, lambda workload: workload.setup.model):
        llama = Llama(model, device)
        for workload in group:
            release_memory(device)
            try:
                result = {"figure": measure(llama, workload)}
            except RuntimeError as error:
                result = {"error": str(error)}
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
