"""The most that a machine could do on a workload, from the model's shape and two measured rates."""

import json
import subprocess
import time
from dataclasses import dataclass
from statistics import median

BYTES_PER_VALUE = 2
FRESH_S = 0.1  # The rates after one run also serve before the next.
FIRST_LOOKS = 6
IDLE_S = 1
PATIENCE_S = 45
LEAST_SHARE_OF_BEST = 0.75
TRIES = 2


@dataclass(frozen=True)
class Rates:
    path: str
    threads: int
    bandwidth_gb_s: float
    gflops: float


class Shape:
    """The sizes that follow from a config.json.

    Only the experts that a token chooses count, and no recurrent state does."""

    def __init__(self, config):
        hidden = config["hidden_size"]
        layers = config["num_hidden_layers"]
        heads = config["num_attention_heads"]
        head_size = config.get("head_dim") or hidden // heads
        query_width = heads * head_size
        kv_width = (config.get("num_key_value_heads") or heads) * head_size
        recurrent = config.get("layer_types", []).count("linear_attention")
        attending = layers - recurrent
        # In the families that have Gated DeltaNet, attention has a gate as wide as its queries.
        mixer_width = attending * ((3 if recurrent else 2) * query_width + 2 * kv_width)
        if recurrent:
            keys, values = (
                config[f"linear_num_{part}_heads"] * config[f"linear_{part}_head_dim"]
                for part in ("key", "value")
            )
            mixer_width += recurrent * (2 * keys + 3 * values)
        mlp_width = config["intermediate_size"]
        if "moe_intermediate_size" in config:
            mlp_width = config["num_experts_per_tok"] * config["moe_intermediate_size"]
        layer_weights = hidden * (mixer_width + layers * 3 * mlp_width)
        head_weights = hidden * config["vocab_size"]
        separate_embeddings = 0 if config.get("tie_word_embeddings") else head_weights

        self.flops_per_token = 2 * layer_weights
        self.flops_per_logit_row = 2 * head_weights
        self.flops_per_attended_position = 4 * attending * query_width
        self.streamed_bytes = BYTES_PER_VALUE * (layer_weights + head_weights)
        self.weight_bytes = self.streamed_bytes + BYTES_PER_VALUE * separate_embeddings
        self.kv_bytes_per_token = BYTES_PER_VALUE * 2 * attending * kv_width

    def flops(self, start, end):
        """To run positions `start` up to `end` through the layers."""
        attended = (end * (end + 1) - start * (start + 1)) // 2
        return (end - start) * self.flops_per_token + attended * self.flops_per_attended_position


def ceiling(workload, shape, rates):
    """In tokens a second. A prefix is computed once, and an answer's last token is never run. With one
    request in flight, each token after the first costs a read of the weights; all else costs arithmetic."""
    flops = len(workload.prefixes) * shape.flops(0, workload.prefix_tokens)
    streamed_bytes = 0
    for request in workload.requests:
        prompt = workload.prompt_tokens(request)
        steps = request.output_tokens - 1
        flops += shape.flops(prompt - request.own_tokens, prompt) + shape.flops_per_logit_row
        if workload.in_flight == 1:
            streamed_bytes += steps * shape.streamed_bytes
        else:
            flops += shape.flops(prompt, prompt + steps) + steps * shape.flops_per_logit_row
    seconds = (flops / rates.gflops + streamed_bytes / rates.bandwidth_gb_s) / 1e9
    return workload.counted_tokens / seconds


class Baseline:
    """Holds each run to the higher of the ceilings measured just before and just after it.

    A virtual machine's bandwidth can halve when its host moves an idle core. Runs on either side of that
    cannot be compared, so a run waits for nearly the best bandwidth seen, and is repeated if it lost that."""

    def __init__(self, build, shape, cpu_path=None):
        self.shape = shape
        self.command = [build / "tests/tools/ceilings", str(shape.streamed_bytes), *filter(None, [cpu_path])]
        self.counted = []  # the rates around the runs that count
        self.repeated = 0
        self._best_gb_s = 0
        for _ in range(FIRST_LOOKS):
            self._measure(after_s=IDLE_S)

    def _measure(self, after_s=0):
        time.sleep(after_s)
        printed = subprocess.run(self.command, check=True, stdout=subprocess.PIPE).stdout
        self._latest = Rates(**json.loads(printed))
        self._fresh_until = time.monotonic() + FRESH_S
        self._best_gb_s = max(self._best_gb_s, self._latest.bandwidth_gb_s)
        return self._latest

    def _is_slow(self):
        return self._latest.bandwidth_gb_s < LEAST_SHARE_OF_BEST * self._best_gb_s

    def _wait_for_bandwidth(self):
        deadline = time.monotonic() + PATIENCE_S
        if time.monotonic() > self._fresh_until:
            self._measure()
        while self._is_slow() and time.monotonic() < deadline:
            self._measure(after_s=IDLE_S)
        return self._latest

    def hold(self, workload, run):
        """`run` takes the number of the try, and returns tokens a second. Returns that, and its ceiling."""
        for number in range(TRIES):
            before = self._wait_for_bandwidth()
            figure = run(number)
            around = [before, self._measure()]
            if not self._is_slow():
                break
        self.repeated += number
        self.counted += around
        return figure, max(ceiling(workload, self.shape, rates) for rates in around)

    def __str__(self):
        bandwidths = [rates.bandwidth_gb_s for rates in self.counted]
        return (
            f"{self._latest.path}, {self._latest.threads} threads, "
            f"{median(bandwidths):.0f} GB/s ({min(bandwidths):.0f} to {max(bandwidths):.0f}), "
            f"{median(rates.gflops for rates in self.counted):.0f} GFLOP/s, {self.repeated} runs repeated"
        )
