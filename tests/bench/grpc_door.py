"""Load for a worker's gRPC door: python -m bench.grpc_door ADDRESS JOBS.jsonl CONCURRENCY

Each job has `messages` or a text `prompt`, and `max_tokens`, `temperature` and `ignore_eos`. Prints one JSON
object."""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.local_ai import Backend


def run_job(backend, job):
    """Returns the seconds to the first reply, and the number of tokens."""
    sent = time.monotonic()
    call = backend.stream(
        timeout=None,
        Prompt=job.get("prompt"),
        Messages=job.get("messages"),
        UseTokenizerTemplate="messages" in job,
        Tokens=job["max_tokens"],
        Temperature=job["temperature"],
        IgnoreEOS=job["ignore_eos"],
    )
    first = next(call)
    waited = time.monotonic() - sent
    return waited, [first, *call][-1].tokens


def main(address, jobs_path, concurrency):
    jobs = [json.loads(line) for line in Path(jobs_path).read_text().splitlines()]
    with Backend(address) as backend, ThreadPoolExecutor(int(concurrency)) as pool:
        backend.health()
        started = time.monotonic()
        waits, counts = zip(*pool.map(lambda job: run_job(backend, job), jobs), strict=True)
        seconds = time.monotonic() - started
    first_token_ms = {"p50": 1000 * statistics.median(waits)}
    print(json.dumps({"seconds": seconds, "output_tokens": sum(counts), "first_token_ms": first_token_ms}))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
