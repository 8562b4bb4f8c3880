"""Installing Sluice, and what any installation must do."""

import subprocess
from pathlib import Path

from support.stack import Stack
from support.waiting import PATIENCE_S
from support.worker import environment

ROOT = Path(__file__).parents[2]


def output_of(*command, cwd=ROOT, timeout=PATIENCE_S, **variables):
    result = subprocess.run(
        command,
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make(*arguments, cwd=ROOT):
    return output_of("make", *arguments, cwd=cwd, timeout=None)


def head_commit():
    return output_of("git", "rev-parse", "--short=12", "HEAD").strip()


def check_runs_a_job(prefix, config, model_dir, kafka, redis, folder):
    """With the installed programs and the installed configuration."""
    for program in ["sluice", "sluice-worker"]:
        assert "PATH" not in output_of("readelf", "--dynamic", prefix / "bin" / program)
    with Stack(prefix / "bin", model_dir, kafka, redis, folder) as stack:
        worker = stack.start_worker(config=config, served_model_name=None)
        answer = output_of(
            *[prefix / "bin/sluice", "send", "--raw", "The capital of France is", "--model", "smol"],
            *["--temperature", "0", "--max-tokens", "4", "--config", config],
            cwd=folder,
            SLUICE_BROKERS=kafka.address,
            SLUICE_NAMESPACE=stack.namespace,
        )
        assert "Paris" in answer
        assert worker.stop() == 0
