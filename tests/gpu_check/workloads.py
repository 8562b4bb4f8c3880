"""What is measured, and the best that the machine's two ceilings allow."""

import math
from dataclasses import dataclass, replace

from gpu_check.models import LLAMA_1B, LLAMA_8B, SMALL, TOY, Model

UNITS = {"step_ms": "ms a step", "tokens_per_s": "tokens/s", "start_s": "s"}


@dataclass(frozen=True)
class Workload:
    """`kind` and `sizes` are those of tests/cuda/workload.c. The target is for an H100."""

    name: str
    model: Model
    kind: str
    sizes: tuple[int, int, int]
    figure: str
    target: float | None
    quantization: str = "none"

    def argument(self):
        return ":".join(map(str, [self.kind, *self.sizes]))


REAL = [
    Workload("start to first token", SMALL, "jobs", (1, 16, 2), "start_s", 2),
    Workload("one stream", LLAMA_1B, "jobs", (1, 128, 256), "step_ms", 0.93),
    Workload("one stream", LLAMA_8B, "jobs", (1, 128, 256), "step_ms", 5.6),
    Workload("128 in, 128 out", LLAMA_8B, "jobs", (2048, 128, 128), "tokens_per_s", 18000),
    Workload("2,048 in, 128 out", LLAMA_8B, "jobs", (256, 2048, 128), "tokens_per_s", 2200),
    Workload("256 streams on one prefix", LLAMA_8B, "shared", (256, 4096, 256), "step_ms", 15),
    Workload("the same, not shared", LLAMA_8B, "unshared", (256, 4096, 256), "step_ms", None),
    Workload("FP8, 128 in, 128 out", LLAMA_8B, "jobs", (2048, 128, 128), "tokens_per_s", 30000, "fp8"),
    Workload("int8, one stream", LLAMA_8B, "jobs", (1, 128, 256), "step_ms", None, "int8"),
]


def shrink(workload):
    count, first, second = workload.sizes
    sizes = (min(count, 3), min(first, 24 if workload.kind == "jobs" else 256), min(second, 4))
    return replace(workload, model=TOY, sizes=sizes, target=None)


def limit(workload, bytes_per_s, operations_per_s):
    """Products go at the slower of the two ceilings, and attention adds its own time. Both are for bf16."""
    if workload.quantization != "none":
        return None
    model = workload.model
    count, first, second = workload.sizes
    body = model.layers * sum(map(math.prod, model.layer_matrices().values()))
    head = model.vocabulary * model.hidden
    read_s = 4 * model.layers * model.kv_heads * model.head_size / bytes_per_s
    score_s = 4 * model.layers * model.heads * model.head_size / operations_per_s
    products_s = 2 * (body + head) * max(1 / bytes_per_s, count / operations_per_s)
    if workload.kind == "shared":
        return 1e3 * (products_s + first * max(read_s, count * score_s) + count * second * read_s)
    if workload.kind == "unshared":
        return 1e3 * (products_s + count * (first + second) * read_s)
    step_s = products_s + count * (first + second / 2) * read_s
    prefill_s = count * (2 * (first * body + head) / operations_per_s + first**2 / 2 * score_s)
    limits = {"step_ms": 1e3 * step_s, "tokens_per_s": count * second / (prefill_s + (second - 1) * step_s)}
    return limits.get(workload.figure)
