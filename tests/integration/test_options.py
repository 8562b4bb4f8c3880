"""The options of both programs, and their page in the docs. Nothing here needs a broker or a model."""

import re
import subprocess
from pathlib import Path

import pytest

from support.waiting import PATIENCE_S
from support.worker import environment

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = [
    "sluice-worker",
    "sluice send",
    "sluice tail",
    "sluice cancel",
    "sluice batch",
    "sluice bench",
    "sluice top",
    "sluice models",
    "sluice gateway",
]
SERVING = "sluice-worker --model /missing --prompt Hi"


@pytest.fixture
def run(build):
    def run(line, **variables):
        program, *words = line.split(" ")
        return subprocess.run(
            [build / program, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=environment(**variables),
            timeout=PATIENCE_S,
        )

    return run


def documented(section):
    """Each option of a section, and its default where that is a plain value."""
    text = (ROOT / "docs/options.md").read_text().split(f"\n## {section}\n")[1].split("\n## ")[0]
    return dict(re.findall(r"^\| `(--[\w-]+).*? \| (?:`([\w.]+)` \|)?", text, re.MULTILINE))


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_docs_have_the_options_and_defaults_of_help(run, program):
    result = run(f"{program} --help")
    assert (result.returncode, result.stderr) == (0, "")
    entries = re.findall(r"^  (?:-\w, )?--(?:\[no-\])?([\w-]+)(.*(?:\n {4}.*)*)", result.stdout, re.MULTILINE)
    described = {f"--{name}": re.search(r"(?:\(([\w.]+)\))?$", text)[1] or "" for name, text in entries}
    expected = documented("Both programs") | documented(program)
    if program == "sluice batch":
        expected |= {name: text for name, text in documented("sluice send").items() if name != "--json"}
    assert described == expected


def test_both_programs_have_one_version(run):
    versions = {run(f"{program} --version").stdout.split()[1] for program in ["sluice", *PROGRAMS]}
    assert len(versions) == 1


@pytest.mark.parametrize(
    "line, complaint",
    [
        ("sluice-worker", "For example: sluice-worker --model"),
        ("sluice-worker --model /missing", "nothing to serve"),
        ("sluice-worker --prompt Hi", "nothing to serve"),
        (f"{SERVING} --max-model-length 9", "did you mean --max-model-len?"),
        (f"{SERVING} --max-num-seqs 4097", "from 0 to 4096"),
        (f"{SERVING} --block-size 48", "16, 32, 64, 128 or 256"),
        (f"{SERVING} --device cuda:", "--device must be"),
        (f"{SERVING} --kv-cache-dtype fp8_e5m2", "--kv-cache-dtype must be one of: auto, fp8, fp8_e4m3"),
        (f"{SERVING} --namespace a/b", "--namespace must be"),
        (f"{SERVING} --served-model-name a\x1b", "without control characters"),
        (f"{SERVING} --name {'a' * 257}", "--name at most 256 bytes"),
        (f"{SERVING} --allow-reply-topic replies.*", "without wildcards"),
        (f"{SERVING} --api-key hunter2 --quantization bitsandbytes", "--quantization must be"),
        (f"{SERVING} --role decode", "--role decode needs --redis"),
        (f"{SERVING} --role prefill --redis redis://cache --no-enable-prefix-caching", "and prefix caching"),
        (
            "sluice-worker --model /missing -b kafka.invalid "
            "--role decode --redis redis://cache --kv-listen 65536",
            "--kv-listen: give [HOST:]PORT",
        ),
        (f"{SERVING} --tensor-parallel-size 2", "not supported"),
        ("sluice-worker --model /missing --http eighty", "--http: give [HOST:]PORT"),
        ("sluice-worker --model /missing --http 0 --role decode", "--role decode needs --brokers"),
        ("sluice gateway --api-key hunter2", "sluice gateway --http 8000"),
    ],
)
def test_a_wrong_option_gets_one_clear_line(run, line, complaint):
    result = run(line)
    assert result.returncode != 0
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert complaint in result.stderr
    assert "hunter2" not in result.stderr


def test_the_workers_file_and_variables_are_no_noise_to_the_command(run):
    result = run("sluice send", SLUICE_CONFIG=str(ROOT / "config/worker.json"), SLUICE_THREADS="2")
    assert re.fullmatch("sluice: error: the prompt is empty.*\n", result.stderr)


def test_the_command_passes_over_every_option_of_the_worker(run):
    names = documented("sluice-worker").keys() - {"--addr"}
    result = run("sluice send", **{f"SLUICE_{name[2:].upper().replace('-', '_')}": "x" for name in names})
    assert re.fullmatch("sluice: error: the prompt is empty.*\n", result.stderr)


def test_an_injected_variable_only_warns(run):
    warning, error = run("sluice-worker", SLUICE_PORT="tcp://service:80").stderr.splitlines()
    assert warning.endswith("warning: ignoring the unknown variable SLUICE_PORT")
    assert "nothing to serve" in error
