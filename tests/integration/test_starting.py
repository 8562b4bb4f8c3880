"""Starting a worker: its options' sources, a first try without Kafka, and one clear line for each mistake."""

import json
import socket
import subprocess
from pathlib import Path

import pytest

from support.jobs import chat, greedy
from support.worker import environment, flags

EXAMPLE_CONFIG = Path(__file__).resolve().parents[2] / "config" / "worker.json"


@pytest.fixture
def run_worker(build, model_dir):
    def run(*arguments, **options):
        command = [build / "sluice-worker", *flags(**{"model": model_dir} | options), *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=90)

    return run


def assert_refused(result, *words):
    assert result.returncode > 0
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert [word for word in words if word not in line] == [], line


def test_a_prompt_is_answered_on_standard_output_as_through_kafka(run_worker, client):
    question = "What is the capital of France?"
    result = run_worker(prompt=question, override_generation_config='{"temperature": 0}')
    assert result.returncode == 0, result.stderr
    assert result.stdout == client.run(chat(question, 100)).text + "\n"
    assert "loaded in" in result.stderr.splitlines()[-1]


def test_the_example_config_works_and_variables_and_flags_override_it(stack):
    config = json.loads(EXAMPLE_CONFIG.read_text())
    variables = {"SLUICE_MAX_MODEL_LEN": "300", "SLUICE_NAME": "loses", "SLUICE_SERVICE_PORT": "80"}
    worker = stack.start_worker(
        config=EXAMPLE_CONFIG, model=None, offline=True, served_model_name=None, variables=variables
    )
    answered, too_long = stack.client.run_all([greedy(), greedy(400, min_tokens=400)])
    assert (answered.finish_reason, answered.last["model"]) == ("length", config["served-model-name"])
    assert answered.last["worker"].startswith("w0-")
    assert "300" in too_long.error["message"]
    assert "SLUICE_SERVICE_PORT" in worker.log


def test_one_line_of_the_log_says_ready_and_none_shows_a_prompt(stack):
    worker = stack.start_worker(trust_remote_code=True)
    stack.client.run_all([greedy(prompt="my secret"), b"my secret"])
    assert worker.stop() == 0
    assert worker.log.count("ready") == 1
    assert "secret" not in worker.log


def test_an_unreachable_broker_is_named(run_worker):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Bound, so that nobody else has it, and not listening.
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert_refused(run_worker(brokers=address, log_level="warning"), address, "--brokers")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], ["--brokers", "--prompt", "example"]),
        (["--prompt", "Hi", "--max-model-length", "10"], ["--max-model-length", "--max-model-len"]),
        (["--prompt", "Hi", "--threads", "many"], ["--threads"]),
        (["--prompt", "Hi", "--max-model-len", "9000"], ["--max-model-len", "8192"]),
        (["--prompt", "Hi", "--config", "absent.json"], ["absent.json"]),
    ],
    ids=["nothing to serve", "misspelt", "no number", "beyond the model", "no config file"],
)
def test_a_wrong_option_is_named(run_worker, arguments, words):
    assert_refused(run_worker(*arguments, log_level="warning"), *words)


@pytest.mark.parametrize(
    ("arguments", "word"),
    [(["-X", "no.such.property=1"], "no.such.property"), (["--redis", "nonsense://"], "redis://")],
)
def test_a_wrong_connection_setting_is_named(run_worker, stack, arguments, word):
    options = {"brokers": stack.kafka.address, "namespace": stack.namespace, "log_level": "warning"}
    assert_refused(run_worker(*arguments, **options), word)


@pytest.mark.parametrize(
    ("name", "damage", "word"),
    [
        ("model.safetensors", lambda content: content[:1_000_000], "model.safetensors"),
        ("model.safetensors", None, "safetensors"),
        ("config.json", lambda content: content[:100], "config.json"),
        ("config.json", lambda content: content.replace(b"lama", b"amba"), "amba"),
        ("config.json", lambda content: content.replace(b"1536", b"1024"), "mlp"),
        ("tokenizer.json", None, "tokenizer.json"),
    ],
    ids=["cut weights", "no weights", "cut config", "other architecture", "other shape", "no tokenizer"],
)
def test_a_broken_checkpoint_is_named(run_worker, model_dir, altered_checkpoint, name, damage, word):
    folder = altered_checkpoint(name, damage and damage((model_dir / name).read_bytes()))
    (folder / "vocab.json").unlink(missing_ok=True)  # It could stand in for tokenizer.json.
    assert_refused(run_worker(model=folder, prompt="Hi", log_level="warning"), word)
