"""What the released build leaves in Kafka and on disk, this build finishes."""

import json
import signal
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from chaos.checker import CountingStream, check
from support.batch_files import Files
from support.command import Sluice
from support.jobs import chat, greedy, sampled
from support.stack import MODEL_NAME, SHORT_SESSION

ROOT = Path(__file__).resolve().parents[2]
BATCH = [sampled(3, seed=line) for line in range(8)]
RUNNING = [
    sampled(60, repetition_penalty=1.2),
    chat("Tell a café story.", 60, temperature=0.8, ignore_eos=True, logprobs=True, top_logprobs=2),
    sampled(60, n=2, model="small"),
    sampled(60, stream=False),
    sampled(60, stream=False, n=3, seed=5, stop=[" a"]),  # its choices end far apart
]


@pytest.fixture(scope="module")
def released(build):
    subprocess.run(["make", "--silent", f"BUILD={build}", "released"], cwd=ROOT, check=True)
    if not (build / "released").exists():
        pytest.skip("this checkout lacks the released commit")
    return build / "released" / "build"


def batch_ids(client):
    return [each.key() for each in client.messages("requests") if (each.key() or b"").startswith(b"batch-")]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_released_builds_work_is_finished_exactly(build, released, stack, client, tmp_path, ending):
    ours = stack.client
    ours.streams = defaultdict(CountingStream)
    files = Files(tmp_path).holding(BATCH)
    arguments = files.command("--window", "2", "--ordered")
    jobs = {}

    def publish(some):
        origins = ours.publish_all(some)
        jobs.update(zip(origins, some, strict=True))
        return origins

    old = stack.start_worker(*SHORT_SESSION, build=released, crawl_after=0, max_num_seqs=8, partitions=2)
    with Sluice(released, tmp_path, stack.kafka.address, stack.namespace) as sluice:
        assert sluice.run("models", "alias", "small", MODEL_NAME).status == 0
        batch = sluice.start(*arguments)
        ours.answers(publish([greedy(1)] * 3))
        files.wait_for_rows(1)
        batch.process.kill()
        batch.finish()

        running = publish(RUNNING)
        for origin in running[:3]:
            ours.wait_for_tokens(origin, 3)
        ours.wait_for_tokens(running[-1])
        publish([sampled(20, priority=each, n=2) for each in ("interactive", "batch") for _ in range(4)])
        forwarded = [ours.work_records(), ours.follow(ours.work_topic().replace("work", "batch", 1))]
        ours.wait_until(
            lambda: sum(each.key() is None for some in forwarded for each in some) >= len(jobs), "intake"
        )
        old.signal(ending)
        old.wait()

        publish([sampled(8), sampled(8, stream=False, model="small")])
        earlier = len(batch_ids(ours))
        batch = sluice.start(*arguments, "--window", "3")
        ours.wait_until(lambda: len(batch_ids(ours)) > earlier, "more jobs of the batch")
        batch.process.send_signal(signal.SIGINT)
        batch.finish()
    ours.messages("tokens")
    assert not any(ours.streams[origin].done for origin in running)
    assert json.loads(Path(f"{files.output}.progress").read_text())["version"] == 1

    stack.launch_worker(*SHORT_SESSION)
    with Sluice(build, tmp_path, stack.kafka.address, stack.namespace) as sluice:
        assert sluice.run(*arguments).status == 0
    ours.answers(publish([greedy(2, model="small")]) + list(jobs))
    assert [row["text"] for row in files.rows] == [each.text for each in client.run_all(BATCH)]
    assert len(batch_ids(ours)) == len(BATCH)
    assert [ours.streams[origin].error for origin in jobs] == [None] * len(jobs)
    assert [origin for origin in jobs if "earlier version" in str(ours.streams[origin].last)] == [running[1]]
    # Its reader has a part of the answer and the journal has none, so it goes on as a stream does.
    jobs[running[-1]] = RUNNING[-1] | {"stream": True}
    assert check(ours, {origin: job | {"model": MODEL_NAME} for origin, job in jobs.items()}, client) == {}
