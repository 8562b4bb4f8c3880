"""A worker that serves a case over HTTP. It starts at the first request, inside that request's row."""

import http.client
import json
import math
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gpu_check.models import token_of
from gpu_check.verdicts import Failed
from support.metrics import total
from support.worker import flags

TOP_LOGPROBS = 20
# Several share the GPU and the cores. Long prompts take two steps.
LIMITS = flags(kv_cache_mib=256, max_num_batched_tokens=256, max_num_seqs=64, threads=1)
TOY_LIMITS = flags(kv_cache_mib=2, max_num_batched_tokens=16, max_num_seqs=16, threads=1)


class Step(NamedTuple):
    token: int
    logprob: float
    top: dict  # log-probabilities by token: the likeliest, and the one that was sampled

    def __str__(self):
        return f"{self.token} at {self.logprob}"


def steps_of(choice):
    logprobs = choice["logprobs"]
    tops = [{token_of(text): value for text, value in top.items()} for top in logprobs["top_logprobs"]]
    return [Step(*step) for step in zip(choice["token_ids"], logprobs["token_logprobs"], tops, strict=True)]


def find_port(lines):
    return re.search(r"ready.* http://127\.0\.0\.1:(\d+)", "\n".join(lines))


class Server:
    def __init__(self, kit, case, *options):
        self.kit = kit
        limits = TOY_LIMITS if kit.options.toy else LIMITS
        self._arguments = [
            *flags(model=case.folder, device="cuda:0", http=0),
            *limits,
            *case.options,
            *options,
        ]
        self._program = None
        self._port = None
        self._requests = ThreadPoolExecutor()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._program:
            self._program.stop()
        self._requests.shutdown(wait=False)

    def complete(self, prompts, length, fields):
        """A list of Steps for each prompt. They can share a prefix only among themselves."""
        body = {"prompt": prompts, "max_tokens": length, "ignore_eos": True, "cache_salt": uuid.uuid4().hex}
        body |= {"logprobs": TOP_LOGPROBS, "return_token_ids": True} | fields
        choices = json.loads(self._ask("POST", "/v1/completions", json.dumps(body)))["choices"]
        answers = [steps_of(choice) for choice in sorted(choices, key=lambda choice: choice["index"])]
        if [len(answer) for answer in answers] != [length] * len(prompts):
            raise Failed(f"{len(prompts)} answers of {length} tokens were asked for, and others came")
        return answers

    def metric(self, name):
        return total(self._ask("GET", "/metrics"), name)

    def _ask(self, method, path, body=None):
        if not self._port:
            self._program = self._program or self.kit.start_ours("sluice-worker", *self._arguments)
            self._port = int(self._program.wait_for(find_port)[1])
            # From now on, it is a request that must not take too long.
            self._program.patience_s = math.inf
        try:
            status, text = self.kit.result_of(self._requests.submit(self._exchange, method, path, body))
        except TimeoutError:
            self._program.stop()
            raise Failed(f"hung: no answer for {self.kit.options.patience:g} s") from None
        except (ConnectionError, http.client.HTTPException):
            self._program.patience_s = self.kit.options.patience
            self._program.wait()
            raise self._program.failure() from None
        if status != 200:
            raise Failed(f"HTTP status {status}: {text}")
        return text

    def _exchange(self, method, path, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=self.kit.options.patience)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()
