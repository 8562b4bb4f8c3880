"""One worker, and a load generator for each of its transports."""

import json
import subprocess
import sys
import time

from bench.servers import LOOPBACK, free_port
from bench.tools import figures_of, sluice_bench, sluice_command
from support.worker import Worker, environment

START_TIMEOUT_S = 3600


class LoadGenerators:
    """Each transport's method takes a file of jobs, and gives the figures that `sluice bench --json` does.
    `cleanup` is an ExitStack, and `options` are the worker's."""

    def __init__(self, build, stack, cleanup, transports, options):
        self._build = build
        self._stack = stack
        self._cleanup = cleanup
        self._engine = None
        self._ports = {
            transport: free_port() for transport in ("http", "grpc", "gateway") if transport in transports
        }
        listeners = {transport: self._ports.get(transport) for transport in ("http", "grpc")}
        self.worker = stack.launch_worker(*options, partitions=None, **listeners)
        self.worker.wait_for_log("ready", START_TIMEOUT_S)
        if port := self._ports.get("gateway"):
            command = sluice_command(build, stack, "gateway", "--http", port)
            stack.workers.append(Worker(command, self.worker.log_path.with_suffix(".gateway")))
            stack.workers[-1].wait_until_ready()

    def start_engine(self, model, options):
        """A process of its own. Its options need something to serve, and --prompt is never acted on."""
        options = ["--model", model, "--prompt", "-", "--log-level", "warning", *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [self._build / "tests/bench/engine_alone", *options]
        self._engine = self._cleanup.enter_context(subprocess.Popen(command, env=environment(), **pipes))
        self._cleanup.callback(self._engine.terminate)

    def engine(self, path, in_flight):
        lines = path.read_text()
        print(len(lines.splitlines()), in_flight, file=self._engine.stdin)
        print(lines, end="", file=self._engine.stdin, flush=True)
        return json.loads(self._engine.stdout.readline())

    def kafka(self, path, in_flight):
        return sluice_bench(sluice_command(self._build, self._stack, "bench"), path, in_flight)

    def http(self, path, in_flight, transport="http"):
        with path.open() as file:
            if json.loads(file.readline()).get("task") == "score":
                return self._score(path)
        return sluice_bench([self._build / "sluice", "bench", "--url", self._url(transport)], path, in_flight)

    def gateway(self, path, in_flight):
        return self.http(path, in_flight, "gateway")

    def grpc(self, path, in_flight):
        address = f"127.0.0.1:{self._ports['grpc']}"
        return figures_of([sys.executable, "-m", "bench.grpc_load", address, path, str(in_flight)])

    def batch(self, path, in_flight):
        """The whole command is timed, with its start. It has no first token to show."""
        output = path.with_suffix(".out")
        output.unlink(missing_ok=True)
        command = sluice_command(self._build, self._stack, "batch", path, "-o", output, "--window", in_flight)
        start = time.monotonic()
        ended = subprocess.run(command, stderr=subprocess.PIPE, text=True, env=environment(), check=False)
        seconds = time.monotonic() - start
        if ended.returncode != 0:
            sys.exit(ended.stderr)
        rows = map(json.loads, output.read_bytes().splitlines())
        return {"seconds": seconds, "output_tokens": sum(row["usage"]["completion_tokens"] for row in rows)}

    def post(self, route, job):
        """One request to the worker's HTTP transport, and its answer."""
        with LOOPBACK.open(f"{self._url('http')}/v1/{route}", json.dumps(job).encode()) as response:
            return json.load(response)

    def _score(self, path):
        """One job at a time: `sluice bench` knows only the routes that generate."""
        jobs = list(map(json.loads, path.read_bytes().splitlines()))
        start = time.monotonic()
        for job in jobs:
            self.post("score/evaluation", job)
        return {"seconds": time.monotonic() - start, "output_tokens": 0}

    def _url(self, transport):
        return f"http://127.0.0.1:{self._ports[transport]}"
