"""`make install`, and what it brings: the programs, their version, the unit and the completions."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest

from support.installation import ROOT, check_runs_a_job, make, output_of
from support.waiting import PATIENCE_S, wait_until

# What is typed before a Tab, and what it becomes, in a folder that has only jobs.jsonl.
COMPLETIONS = {
    "sluice gat": "sluice gateway",
    "sluice --ver": "sluice --version",
    "sluice send --tempe": "sluice send --temperature",
    "sluice send --no-str": "sluice send --no-stream",
    "sluice send -b kafka:9092 --log-level wa": "sluice send -b kafka:9092 --log-level warning",
    "sluice send --system --tempe": "sluice send --system --tempe",
    "sluice send jo": "sluice send jo",
    "sluice batch jo": "sluice batch jobs.jsonl",
    "sluice batch in.csv -o jo": "sluice batch in.csv -o jobs.jsonl",
    "sluice models --json ret": "sluice models --json retire",
    "sluice models alias ret": "sluice models alias ret",
    "sluice-worker --max-model": "sluice-worker --max-model-len",
    "sluice-worker --device cud": "sluice-worker --device cuda",
    "sluice-worker --role=pre": "sluice-worker --role=prefill",
    "sluice-worker --config=jo": "sluice-worker --config=jobs.jsonl",
}


@pytest.fixture(scope="module")
def make_here(build):
    return lambda *arguments: make(f"BUILD={os.path.relpath(build, ROOT)}", *arguments)


@pytest.fixture(scope="module")
def prefix(make_here, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    make_here("install", f"PREFIX={prefix}")
    return prefix


def test_the_installed_programs_run_a_job(prefix, model_dir, kafka, redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_runs_a_job(prefix, prefix / "etc/sluice/worker.json", model_dir, kafka, redis, tmp_path)


def test_staging_and_uninstalling_keep_the_configuration(make_here, tmp_path):
    stage = tmp_path / "with space"
    config = stage / "etc/sluice/worker.json"
    config.parent.mkdir(parents=True)
    config.write_text("{}")
    make_here("install", "PREFIX=/usr", f"DESTDIR={stage}")
    unit = (stage / "usr/lib/systemd/system/sluice-worker.service").read_text()
    assert "ExecStart=/usr/bin/sluice-worker --config /etc/sluice/worker.json\n" in unit
    assert (stage / "usr/share/doc/sluice/docs/../schemas/job.schema.json").is_file()
    make_here("uninstall", "PREFIX=/usr", f"DESTDIR={stage}")
    assert [path for path in stage.rglob("*") if not path.is_dir()] == [config]
    assert config.read_text() == "{}"


def test_installing_does_not_drop_cuda_silently(tmp_path):
    (tmp_path / "objects").mkdir()
    (tmp_path / "objects/toolkit.txt").write_text("/gone/bin/nvcc\n")
    (tmp_path / "nvcc").symlink_to(shutil.which("false"))
    result = subprocess.run(
        ["make", "--dry-run", "install", f"BUILD={tmp_path}"],
        cwd=ROOT,
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0 and "was built with CUDA" in result.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(prefix):
    unit = prefix / "lib/systemd/system/sluice-worker.service"
    assert f"ExecStart={prefix}/bin/sluice-worker --config {prefix}/etc/" in unit.read_text()
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


def test_the_version_names_the_build_the_libraries_and_the_back_ends(prefix):
    worker, command = (output_of(prefix / "bin" / name, "--version") for name in ["sluice-worker", "sluice"])
    assert re.match(r"sluice-worker [\d.]+ \(commit [0-9a-f]{12}(-modified)?\)\n", worker)
    assert worker.removeprefix("sluice-worker").startswith(command.removeprefix("sluice"))
    parts = dict(re.findall(r"^  (\S+) +(.*)", worker, re.MULTILINE))
    for name, package in {"librdkafka": "rdkafka", "xxHash": "libxxhash", "ZeroMQ": "libzmq"}.items():
        assert parts[name] == output_of("pkg-config", "--modversion", package).strip()
    assert re.fullmatch(r".*(\b\w+).* \(this processor takes \1\)", parts["CPU"])
    assert re.fullmatch(r"not in this build|[\d.]+, sm_80, .*", parts["CUDA"])


def test_every_flag_of_help_is_completed(prefix):
    def offered(program, *words):
        return re.findall(r"^[^\t]+", output_of(prefix / "bin" / program, "--complete", *words), re.MULTILINE)

    commands = offered("sluice", "")
    assert commands == re.findall(r"^  (\w+)", output_of(prefix / "bin/sluice", "--help"), re.MULTILINE) != []
    for program, *words in [["sluice-worker"], *(["sluice", command] for command in commands)]:
        text = output_of(prefix / "bin" / program, *words, "--help")
        names = re.findall(r"^  (?:-\w, )?--(?:\[no-\])?([\w-]+)", text, re.MULTILINE)
        assert offered(program, *words, "-") == [f"--{name}" for name in names]


@pytest.fixture
def shell_place(prefix, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/jobs.jsonl").touch()
    variables = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "dumb"}
    return {"cwd": tmp_path / "work", "env": variables | {"XDG_DATA_DIRS": str(prefix / "share")}}


def type_at_terminal(command, setup, place):
    """Types each line and a Tab, and then makes an `echo` of it. Returns what was echoed."""
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True, **place
    )
    screen = bytearray()

    def answer(keys):
        def read():
            while select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 65536))
            return re.search(rb"GOT42 (.*?)\r\n.*READY42", screen, re.DOTALL)

        screen.clear()
        os.write(ours, keys.encode())
        return wait_until(read, f"an answer to {keys!r}", PATIENCE_S)[1].decode()

    try:
        answer(f"{setup}; PS1=READY$((42)); echo GOT$((42)) set\n")
        return {line: answer(f"{line}\t\x01echo GOT$((42)) \n") for line in COMPLETIONS}
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)


def test_bash_completes(prefix, shell_place):
    setup = f"source {prefix}/share/bash-completion/completions/sluice"
    assert type_at_terminal(["bash", "--norc", "-i"], setup, shell_place) == COMPLETIONS


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_zsh_completes(prefix, shell_place):
    setup = f"bindkey -e; fpath+={prefix}/share/zsh/site-functions; autoload compinit; compinit -u -D"
    assert type_at_terminal(["zsh", "-f", "-i"], setup, shell_place) == COMPLETIONS


@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
def test_fish_completes(shell_place):
    script = "for line in $argv; echo (complete --do-complete $line | string split --fields 1 \\t); end"
    result = subprocess.run(
        ["fish", "-c", script, *COMPLETIONS], capture_output=True, text=True, **shell_place
    )
    expected = ["" if after == before else after.split()[-1] for before, after in COMPLETIONS.items()]
    assert (result.stdout.splitlines(), result.stderr) == (expected, "")
