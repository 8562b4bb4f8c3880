"""The ceilings, and a plain PyTorch server to compare with: SDPA, and a CUDA graph of the decode step.

It runs equal jobs in fixed batches over a contiguous KV cache, and a decode step attends, under a mask, to
all of that cache. On the CPU, for tests, it records no graph.
"""

import math
import time

import torch
from torch.nn import functional

DTYPE = torch.bfloat16
MOST_STREAMS = 1024
PREFILL_ROWS = 8192


def seconds(device, action, repeats=1):
    torch.get_device_module(device).synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        action()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - started) / repeats


def ceilings(device):
    """Bytes a second of a copy, counting both ways, and operations a second of a large product."""
    side = 8192 if device == "cuda" else 64
    source = torch.randn(8 * side, side, dtype=DTYPE, device=device)
    target = torch.empty_like(source)
    copy_s = min(seconds(device, lambda: target.copy_(source), 10) for _ in range(5))
    product_s = min(seconds(device, lambda: source[:side] @ source[-side:].T, 10) for _ in range(5))
    return 2 * source.nbytes / copy_s, 2 * side**3 / product_s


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

    def prefill(self, length):
        llama = self.llama
        positions = torch.arange(length, device=llama.device)
        most = max(1, PREFILL_ROWS // length)
        for tokens, cache in zip(self.tokens.split(most), self.cache.split(most, 2), strict=True):
            prompts = torch.randint(llama.model.vocabulary, (len(tokens), length), device=llama.device)
            tokens.copy_(llama.logits(prompts, positions, cache).argmax(-1, keepdim=True))
        self.position.fill_(length)


def streams_that_fit(llama, length):
    if llama.device != "cuda":
        return MOST_STREAMS
    torch.cuda.empty_cache()
    stream_bytes = math.prod(llama.cache_shape(1, length)) * DTYPE.itemsize
    return max(1, min(MOST_STREAMS, int(0.8 * torch.cuda.mem_get_info()[0]) // stream_bytes))


@torch.inference_mode()
def measure(llama, workload):
    """The workload's figure, or None if the baseline has nothing like it."""
    count, first, second = workload.sizes
    if workload.kind == "shared" or workload.figure == "start_s" or workload.quantization != "none":
        return None
    if workload.kind == "unshared":
        batch = Batch(llama, count, llama.new_cache(1, first + second))
        batch.position.fill_(first)
        return 1e3 * seconds(llama.device, batch.step, min(second, 20))
    # Every batch would take as long, so one is timed.
    streams = count // math.ceil(count / streams_that_fit(llama, first + second))
    batch = Batch(llama, streams, llama.new_cache(streams, first + second))
    batch.prefill(first)
    prefill_s = seconds(llama.device, lambda: batch.prefill(first))
    step_s = seconds(llama.device, batch.step, second - 1)
    return (
        1e3 * step_s
        if workload.figure == "step_ms"
        else streams * second / (prefill_s + (second - 1) * step_s)
    )
