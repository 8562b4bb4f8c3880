"""The four workloads. Their lengths never change, and their tokens are new on every run."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    own_tokens: int
    output_tokens: int
    prefix: int | None = None  # which of the workload's prefixes comes before its own tokens


@dataclass(frozen=True)
class Workload:
    name: str
    requests: list[Request]
    in_flight: int
    prefix_tokens: int = 0
    figure: str = "output"  # the tokens that its rate counts: "output" or "prompt"

    def prompt_tokens(self, request):
        return request.own_tokens + (0 if request.prefix is None else self.prefix_tokens)

    @property
    def prefixes(self):
        return {request.prefix for request in self.requests} - {None}

    @property
    def counted_tokens(self):
        if self.figure == "prompt":
            return sum(self.prompt_tokens(request) for request in self.requests)
        return sum(request.output_tokens for request in self.requests)

    def jobs(self, words):
        """`words` are the token ids to draw prompts from."""
        prefixes = {prefix: random.choices(words, k=self.prefix_tokens) for prefix in self.prefixes}
        return [
            {
                "prompt": prefixes.get(request.prefix, []) + random.choices(words, k=request.own_tokens),
                "max_tokens": request.output_tokens,
                "temperature": 0,
                "ignore_eos": True,
            }
            for request in self.requests
        ]


def _chat_requests():
    lengths = random.Random(1)
    return [Request(lengths.randint(64, 384), lengths.randint(64, 192)) for _ in range(48)]


WORKLOADS = [
    Workload("single", [Request(128, 128)] * 3, in_flight=1),
    Workload("chat", _chat_requests(), in_flight=32),
    Workload("prefix", [Request(48, 64, number % 2) for number in range(32)], 32, prefix_tokens=1536),
    Workload("prefill", [Request(2048, 4)] * 4, in_flight=4, figure="prompt"),
]

# Prompts and batches of a few sizes, for a server that compiles its kernels as it meets them.
SERVER_WARM_UP = Workload("warm-up", [Request(16 * number, number) for number in range(1, 13)], in_flight=12)

# Enough requests for the broker to have compiled its hot paths, which it does on the same cores.
BROKER_WARM_UP = Workload("warm-up", [Request(1, 2)] * 6000, in_flight=8)
