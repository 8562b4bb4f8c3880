"""The worker end to end over HTTP, on seeded checkpoints that transformers writes on this machine.

An eager worker answers each job alone, and is held against transformers. Every other way of running those
jobs must give the same tokens and log-probabilities, bit for bit.
"""

import importlib
import importlib.util
import random
from concurrent.futures import ThreadPoolExecutor

from gpu_check.kit import CORES, in_parallel
from gpu_check.server import Server
from gpu_check.verdicts import PASSED, Failed, Skipped

AT_ONCE = min(CORES, 8)  # cases, whose workers take turns on the GPU
# A replay must sample the same, so there is no penalty that tells the answer from the prompt.
STYLES = {
    "greedy": {"temperature": 0},
    "sampled": {"temperature": 1, "seed": 1, "top_k": 50, "top_p": 0.95, "repetition_penalty": 1.1},
    # With two tokens to sample from, there is always an earlier match to draft from, which may be wrong.
    "repetitive": {"temperature": 3, "seed": 2, "logit_bias": {"7": 100, "8": 91}},
}
# Options that should change no answer, and the cases that try them. They go last and together, so that a hang
# costs no other verdict.
SWITCHES = {
    "dependent-launch": {
        "llama",
        "llama-wide",
        "mistral-wide",
        "mixtral",
        "qwen3_5",
        "deepseek_v4",
        "awq",
        "fp8",
        "fp8-kv",
        "experts-on-cpu",
    },
    "wgmma": {"llama-wide", "mistral-wide", "fp8-kv"},
}
VARIED = ["greedy", "sampled"]


class Jobs:
    """Each of its prompts in each style."""

    def __init__(self, toy):
        def tokens(count, seed):
            return random.Random(seed).choices(range(3, 200), k=count)

        # The last two share more than one of attention's splits.
        prompts = [
            tokens(2, 1),
            tokens(19, 2),
            tokens(140, 3),
            tokens(300, 4),
            tokens(290, 4) + tokens(40, 5),
        ]
        self.prompts = prompts[:2] if toy else prompts
        self.length = 12 if toy else 48
        self.copies = 2 if toy else 4  # of each, in a crowd

    def alone(self, server, styles=STYLES):
        """The answers by style and prompt number."""
        return {
            (style, number): server.complete([prompt], self.length, STYLES[style])[0]
            for style in styles
            for number, prompt in enumerate(self.prompts)
        }

    def crowded(self, server):
        """Pairs of such a key and an answer. The prompts of one request reach the engine together."""

        def ask(style):
            answers = server.complete(self.prompts * self.copies, self.length, STYLES[style])
            return [((style, index % len(self.prompts)), answer) for index, answer in enumerate(answers)]

        with ThreadPoolExecutor(len(STYLES)) as pool:
            return [pair for pairs in pool.map(ask, STYLES) for pair in pairs]

    def replayed(self, server, expected):
        """As after a takeover: another worker prefills the first half of each answer, and goes on."""
        for (style, number), answer in expected.items():
            done = answer[: self.length // 2]
            prompt = self.prompts[number] + [step.token for step in done]
            yield (style, number), done + server.complete([prompt], self.length - len(done), STYLES[style])[0]


def require_equal(pairs, expected):
    count = 0
    for (style, number), answer in pairs:
        for position, (step, wanted) in enumerate(zip(answer, expected[style, number], strict=True)):
            if step != wanted:
                raise Failed(f"prompt {number}, {style}, differs at token {position}: {step}, not {wanted}")
        count += 1
    return f"{count} equal answers"


class Serving:
    def __init__(self, kit):
        self.kit = kit
        self.jobs = Jobs(kit.options.toy)
        self.switched = []
        self.missing = [name for name in ("torch", "transformers") if not importlib.util.find_spec(name)]
        # PyTorch's seed and transformers' loading are global, so one thread does all their work. Importing
        # them can take a minute from a cold disk, which the earlier parts hide.
        self.torch_thread = ThreadPoolExecutor(1)
        self.prepared = None if self.missing else self.torch_thread.submit(self.prepare)

    def prepare(self):
        """Returns each case with the future of its checkpoint."""
        cases = importlib.import_module("gpu_check.cases")
        names = cases.TOY_CASES if self.kit.options.toy and not self.kit.options.only else cases.CASES
        picked = [cases.Case(name, self.kit.temporary / name) for name in names if self.kit.picks(name)]
        return [(case, self.torch_thread.submit(case.write)) for case in picked]

    def run(self):
        if self.missing:
            raise Skipped(f"{' and '.join(self.missing)} must be installed")
        try:
            in_parallel(lambda pair: self.check_case(*pair), self.kit.result_of(self.prepared), AT_ONCE)
            in_parallel(lambda case: self.check_switch(*case), self.switched, AT_ONCE)
        finally:
            self.torch_thread.shutdown(wait=False, cancel_futures=True)

    def check_case(self, case, written):
        kit, jobs = self.kit, self.jobs

        def row(what):
            return kit.report.row(f"{case.name}, {what}")

        with row("eager") as eager:
            kit.result_of(written)
            with Server(kit, case, "--enforce-eager", "--speculative-tokens=0") as server:
                expected = jobs.alone(server)
            eager.detail = f"{len(expected)} answers"
        if eager.verdict != PASSED:
            return
        varied = [(jobs.prompts[key[1]], answer) for key, answer in expected.items() if key[0] in VARIED]
        judged = self.torch_thread.submit(case.judge, varied)
        with Server(kit, case) as server:
            with row("alone") as each:
                each.detail = require_equal(jobs.alone(server, VARIED).items(), expected)
            with row("with drafts") as each:
                each.detail = self.check_drafts(server, expected)
            with row("in a crowd") as each:
                each.detail = require_equal(jobs.crowded(server), expected)
            with row("after a replay") as each:
                each.detail = require_equal(jobs.replayed(server, expected), expected)
        with row("against transformers") as each:
            each.detail = kit.result_of(judged)
        self.switched += [
            (case, switch, expected) for switch, names in SWITCHES.items() if case.name in names
        ]

    def check_switch(self, case, switch, expected):
        name = f"{case.name}, {switch.replace('-', ' ')}"
        with self.kit.report.row(name) as row, Server(self.kit, case, f"--{switch}") as server:
            row.detail = require_equal(
                [*self.jobs.alone(server).items(), *self.jobs.crowded(server)], expected
            )

    def check_drafts(self, server, expected):
        detail = require_equal(self.jobs.alone(server, ["repetitive"]).items(), expected)
        drafted, kept = (
            server.metric(f"vllm:spec_decode_num_{x}_tokens_total") for x in ("draft", "accepted")
        )
        if not kept:
            raise Failed(f"of {drafted:.0f} drafted tokens none was kept, so nothing was checked")
        return f"{detail}; {kept:.0f} of {drafted:.0f} drafted tokens kept"
