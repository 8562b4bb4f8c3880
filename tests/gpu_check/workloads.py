"""What is measured, and the best that the machine's two ceilings allow."""

import math
from dataclasses import dataclass, replace

from gpu_check.models import AWQ_GROUP, LLAMA_1B, LLAMA_8B, SMALL, TOY, Model

UNITS = {"step_ms": "ms a step", "tokens_per_s": "tokens/s", "start_s": "s", "total_s": "s"}
# With their scales and zero points.
WEIGHT_BYTES = {"none": 2, "fp8": 1, "int8": 1 + 2 / 32, "awq": 0.5 + 2.5 / AWQ_GROUP}


@dataclass(frozen=True)
class Setup:
    """A checkpoint, and how it is loaded."""

    model: Model
    quantization: str = "none"
    kv_fp8: bool = False
    switch: str = ""  # a worker's option that should change only the speed

    @property
    def name(self):
        words = {
            self.quantization: self.quantization != "none",
            "fp8 KV": self.kv_fp8,
            self.switch.replace("-", " "): self.switch,
        }
        return " ".join([self.model.name, *(word for word, applies in words.items() if applies)])

    def options(self):
        options = [] if self.quantization == "none" else [f"--quantization={self.quantization}"]
        return options + ["--kv-cache-dtype=fp8"] * self.kv_fp8 + [f"--{self.switch}"] * bool(self.switch)


@dataclass(frozen=True)
class Workload:
    """`kind`, `sizes` and `figure` are those of tests/cuda/workload.c. The target is for an H100."""

    title: str
    kind: str
    sizes: tuple[int, ...]
    figure: str
    target: float | None = None
    setup: Setup | None = None

    @property
    def name(self):
        return f"{self.setup.name}, {self.title}"

    @property
    def heading(self):
        return f"{self.name}, {UNITS[self.figure]}"

    @property
    def has_baseline(self):
        """Plain PyTorch has no start to speak of, no quantization, and no prefill after a cached prefix."""
        is_follow_up = self.kind == "steps" and self.sizes[3] > 1
        is_plain = self.setup == Setup(self.setup.model) and not self.setup.model.awq
        return is_plain and self.figure != "start_s" and not is_follow_up

    def argument(self):
        return ":".join(map(str, [self.kind, *self.sizes]))


START = Workload("start to first token", "jobs", (1, 16, 2), "start_s")
ONE_STREAM = Workload("one stream", "jobs", (1, 128, 256), "step_ms")
SHORT_JOBS = Workload("128 in, 128 out", "jobs", (2048, 128, 128), "tokens_per_s")
LONG_JOBS = Workload("2,048 in, 128 out", "jobs", (256, 2048, 128), "tokens_per_s")
PREFILL = Workload("8 prompts of 2,048", "jobs", (8, 2048, 1), "total_s")
LONG_PROMPT = Workload("one prompt of 32,768", "jobs", (1, 32768, 1), "total_s")
ONE_PREFIX = Workload("256 streams on one prefix", "steps", (256, 4096, 256, 1), "step_ms")
# With nothing shared, those 256 streams of 4,352 would need 146 GB. These two have 37 and 43 GB of KV.
FEWER_UNSHARED = Workload("64 streams of 4,352, not shared", "steps", (64, 0, 4352, 1), "step_ms")
SHORTER_UNSHARED = Workload("256 streams of 1,280, not shared", "steps", (256, 0, 1280, 1), "step_ms")
# The most rows that take the fused kernels, and the fewest that do not.
FUSED_BATCH = Workload("8 streams of 512", "steps", (8, 0, 512, 1), "step_ms")
SMALL_BATCH = Workload("16 streams of 512", "steps", (16, 0, 512, 1), "step_ms")
FOLLOW_UP = Workload("12 tokens after 131,060", "steps", (1, 0, 131072, 12), "step_ms")

AWQ_8B = replace(LLAMA_8B, name=f"{LLAMA_8B.name} awq", awq=True)

# Each workload has its target, or None. The order is that of importance, in case time runs out.
PLAN = {
    Setup(SMALL): {START: 2},
    Setup(LLAMA_1B): {ONE_STREAM: 1.05, FUSED_BATCH: None, SMALL_BATCH: None},
    Setup(LLAMA_8B): {ONE_STREAM: 5.5, SHORT_JOBS: 18000, LONG_JOBS: 2200, ONE_PREFIX: 13, LONG_PROMPT: 1.3}
    | dict.fromkeys([PREFILL, FUSED_BATCH, SMALL_BATCH, FEWER_UNSHARED, SHORTER_UNSHARED, FOLLOW_UP]),
    Setup(LLAMA_8B, "fp8"): {SHORT_JOBS: 30000} | dict.fromkeys([ONE_STREAM, SMALL_BATCH, PREFILL]),
    Setup(LLAMA_1B, switch="dependent-launch"): {ONE_STREAM: 1.05, SMALL_BATCH: None},
    Setup(AWQ_8B): dict.fromkeys([ONE_STREAM, SMALL_BATCH, PREFILL]),
    Setup(LLAMA_8B, "int8"): dict.fromkeys([ONE_STREAM, SMALL_BATCH, PREFILL]),
    Setup(LLAMA_8B, kv_fp8=True): dict.fromkeys(
        [ONE_STREAM, ONE_PREFIX, SHORTER_UNSHARED, FOLLOW_UP, PREFILL, LONG_PROMPT]
    ),
    Setup(LLAMA_8B, switch="dependent-launch"): {ONE_STREAM: 5.5, ONE_PREFIX: 13}
    | dict.fromkeys([SMALL_BATCH, PREFILL]),
    Setup(LLAMA_8B, switch="wgmma"): {LONG_PROMPT: 1.3, LONG_JOBS: 2200, ONE_PREFIX: 13, PREFILL: None},
}
REAL = [
    replace(workload, setup=setup, target=target)
    for setup, targets in PLAN.items()
    for workload, target in targets.items()
]
TOY_SIZES = {"jobs": (3, 12, 3), "steps": (3, 256, 20, 2)}


def shrink(workload):
    """It keeps its name."""
    model = workload.setup.model
    setup = replace(workload.setup, model=replace(TOY, name=model.name, awq=model.awq))
    sizes = tuple(map(min, workload.sizes, TOY_SIZES[workload.kind]))
    return replace(workload, setup=setup, sizes=sizes, target=None)


def workloads_for(toy):
    return list(map(shrink, REAL)) if toy else REAL


def limit(workload, bytes_per_s, operations_per_s):
    """Matmuls go at the slower of the two ceilings, and so does attention, which adds its own time. FP8
    matmuls count as twice as fast as the ceiling, which is bf16's."""
    setup, model = workload.setup, workload.setup.model
    body = model.layers * sum(map(math.prod, model.layer_matrices().values()))
    head = model.vocabulary * model.hidden
    head_bytes = head * WEIGHT_BYTES[setup.quantization]
    weights_s = (head_bytes + body * WEIGHT_BYTES["awq" if model.awq else setup.quantization]) / bytes_per_s
    matmul_s = (1 if setup.quantization == "fp8" else 2) / operations_per_s  # of a weight and a row
    read_s = (2 if setup.kv_fp8 else 4) * model.layers * model.kv_heads * model.head_size / bytes_per_s
    score_s = 4 * model.layers * model.heads * model.head_size / operations_per_s  # of a key and a row

    def step_s(streams, shared, own, rows):
        matmuls_s = max(weights_s, streams * (rows * body + head) * matmul_s)
        shared_s = shared * max(read_s, streams * rows * score_s)
        return matmuls_s + shared_s + streams * own * max(read_s, rows * score_s)

    if workload.kind == "steps":
        return 1e3 * step_s(*workload.sizes)
    count, prompt, output = workload.sizes
    decode_s = step_s(count, 0, prompt + output / 2, 1)
    prefill_s = count * ((prompt * body + head) * matmul_s + prompt**2 / 2 * score_s)
    total_s = prefill_s + (output - 1) * decode_s
    limits = {"step_ms": 1e3 * decode_s, "tokens_per_s": count * output / total_s, "total_s": total_s}
    return limits.get(workload.figure)
