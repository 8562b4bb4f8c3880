"""The GPU kit, from a copy outside the checkout: its programs on the emulator, and PyTorch on the CPU."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from gpu_check import sanitizers
from gpu_check.workloads import REAL
from support.installation import make
from support.waiting import wait_until

PASSING_TEST = "echo '[       OK ] one'"
HANG = "exec sleep 600"


@pytest.fixture(scope="module")
def built(build, tmp_path_factory):
    """The kit, and its programs unpacked."""
    folder = tmp_path_factory.mktemp("built")
    make("gpu-kit", f"GPU_KIT={folder}/kit", f"BUILD={os.environ.get('BUILD', 'build')}")
    shutil.unpack_archive(folder / "kit/programs.tar.xz", folder / "programs")
    return folder


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


class Kit:
    """A copy to run, in which scripts may stand in for programs."""

    def __init__(self, built, root):
        self.root = root
        self.folder = shutil.copytree(built / "kit", root / "a copy")
        self.real = built / "programs/emulated"
        self.out = root / "out"
        self.temporary = root / "temporary"
        self.temporary.mkdir()

    def replace(self, **scripts):
        """A script finds the program that it stands in for in $real."""
        with tarfile.open(self.folder / "programs.tar.xz", "w") as archive:
            for name in {"sluice-worker", "workload", *scripts}:
                body = scripts.get(name, 'exec "$real" "$@"')
                write_script(self.root / name, f"real={self.real / name}\n{body}")
                archive.add(self.root / name, f"emulated/{name}")

    def start(self, *arguments, **variables):
        path = f"{self.root}/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
        variables = {"PATH": path, "OUT": self.out, "TMPDIR": self.temporary} | variables
        command = [self.folder / "run", *arguments]
        return subprocess.Popen(command, cwd="/", env=variables, stdout=subprocess.PIPE, text=True)

    def finish(self, process):
        self.printed = process.communicate(timeout=600)[0]
        print(self.printed)
        assert not list(self.temporary.glob("sluice-gpu-kit-*"))
        return process.returncode

    def run(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    @property
    def rows(self):
        """The verdict and the detail, by part and name."""
        rows = map(json.loads, (self.out / "rows.jsonl").read_text().splitlines())
        return {f"{row['part']}: {row['name']}": f"{row['verdict']} {row['detail']}" for row in rows}

    @property
    def failed(self):
        return {name for name, row in self.rows.items() if row.startswith("FAILED")}


@pytest.fixture
def kit(built, tmp_path):
    return Kit(built, tmp_path)


def test_the_toy_run_passes_and_reports_everything(kit):
    assert kit.run("--toy") == 0
    assert {f"workloads: {workload.name}" for workload in REAL} <= kit.rows.keys()
    assert {"checks: test_primitives", "serving: mixtral, against transformers"} <= kit.rows.keys()
    assert "the same answers" in kit.rows["workloads: Llama-3.1-8B dependent launch, one stream"]
    summary = kit.printed[kit.printed.index("== summary") :]
    assert len(summary) < 12000
    assert re.search(r"^Llama-3.1-8B, one stream, ms a step( +[\d.e-]+){3}$", summary, re.MULTILINE)
    assert re.search(r"^128 x 64 bfloat16 to \w+: 1-8 .* us; 16.* us$", summary, re.MULTILINE)
    buckets = re.findall(r"^ +(\d+) rows +[\d.]+ us  \w", (kit.out / "matmul.txt").read_text(), re.MULTILINE)
    assert buckets[:6] == ["1", "2", "4", "8", "16", "32"]
    assert (kit.out / "report.txt").read_text() == kit.printed
    assert len(list(kit.out.iterdir())) <= 8


def test_the_programs_bring_all_their_libraries_but_the_systems(built):
    programs = built / "programs"
    names = {path.name for path in (programs / "gpu").iterdir()}
    assert {"sluice-worker", "workload", "test_engine", "test_scale"} <= names
    listing = subprocess.check_output(["ldd", *programs.glob("gpu/*")], env={"PATH": os.defpath}, text=True)
    found = set(re.findall(r"(\S+?)\.so\S* => (\S+)", listing))
    outside = {name for name, path in found if not path.startswith(str(programs))}
    assert outside <= {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libstdc++", "libgcc_s"}
    assert {"libc", "libstdc++"} <= outside


def test_the_sanitizers_filters_name_kernels_that_exist(built):
    program = (built / "programs/gpu/test_engine").read_bytes()
    names = re.findall(r"kernel_substring=(\w+)", " ".join(sanitizers.OPTIONS))
    assert names and all(f"{len(name)}{name}".encode() in program for name in names)


def test_a_kit_that_is_too_large_fails_the_build(build, tmp_path):
    script = Path(__file__).parents[2] / "scripts/gpu_kit.sh"
    command = [script, tmp_path / "kit", build / "cuda/emulated/test_primitives"]
    result = subprocess.run(command, env=os.environ | {"MOST_MIB": "0"}, capture_output=True, text=True)
    assert result.returncode == 1 and "may take 0" in result.stderr
    assert not (tmp_path / "kit").exists()


def test_without_a_gpu_the_real_programs_start_and_say_so(kit):
    (kit.root / "toolkit/lib64").mkdir(parents=True)
    for major in (12, 13):
        (kit.root / f"toolkit/lib64/libcublasLt.so.{major}").touch()
    write_script(kit.root / "bin/nvidia-smi", "echo 'Some GPU, 81559 MiB'")
    variables = {"CUDA_HOME": kit.root / "toolkit", "CUDA_VISIBLE_DEVICES": "", "OUT": ""}
    assert kit.run("--parts", "checks", "--only", "self-test, 0.6B", **variables) == 1
    kit.out = Path(kit.printed.split()[-1])
    assert kit.failed == {"checks: self-test, 0.6B"}
    assert re.search("NVIDIA driver|finds no GPU", kit.rows["checks: self-test, 0.6B"])
    assert "Some GPU" in kit.rows["machine: GPU"]
    assert f"LD_LIBRARY_PATH={kit.root}/toolkit/lib64 " in (kit.out / "log.txt").read_text()


def test_a_program_that_cannot_start_fails_the_run(kit):
    kit.replace(**{"sluice-worker": "echo 'GLIBC_9 not found' >&2; exit 127"})
    assert kit.run("--toy", "--parts", "machine") == 1
    assert kit.rows["machine: build"] == "FAILED status 127: GLIBC_9 not found"


def test_each_way_for_a_test_to_go_wrong_fails_the_run_and_stops_no_other(kit):
    wrong = {
        "test_fails": f"{PASSING_TEST}; echo '[  FAILED  ] two'; exit 1",
        "test_crashes": f"{PASSING_TEST}; kill -SEGV $$",
        "test_tests_nothing": "true",
        "test_hangs": HANG,
    }
    kit.replace(**wrong, test_scale=PASSING_TEST)
    assert kit.run("--toy", "--parts", "checks", "--only", "^test_", "--patience", "3") == 1
    assert kit.failed == {f"checks: {name}" for name in wrong}
    assert "the first two" in kit.rows["checks: test_fails"]
    assert "hung" in kit.rows["checks: test_hangs"]
    assert list(kit.rows.items())[-1] == ("checks: test_scale", "passed 1 test(s)")


def test_wrong_or_unequal_answers_fail_the_run(kit):
    worker = """case "$*" in
        *llama*enforce-eager*) exec "$real" "$@" --quantization=fp8 ;;
        *qwen2*) exec "$real" "$@" --speculative-tokens=0 ;;
        *gpt2*) EMULATED_FAILING_GRAPH=3 exec "$real" "$@" ;;
        *) exec "$real" "$@" ;;
    esac"""
    kit.replace(**{"sluice-worker": worker})
    assert kit.run("--toy", "--parts", "serving", "--only", "^(llama|qwen2|gpt2)$") == 1
    compared = ["alone", "with drafts", "in a crowd", "after a replay"]
    assert kit.failed == {
        *(f"serving: {case}, {row}" for case in ("llama", "gpt2") for row in compared),
        "serving: llama, dependent launch",
        "serving: llama, against transformers",
        "serving: qwen2, with drafts",
    }
    assert all("differs at token" in kit.rows[f"serving: llama, {row}"] for row in compared)
    assert "GPU 0 failed" in kit.rows["serving: gpt2, in a crowd"]


def test_a_workload_that_fails_fails_the_run_and_stops_no_other(kit):
    kit.replace(workload='exec "$real" "${@/jobs:1:/jobs:0:}"')
    assert kit.run("--toy", "--parts", "workloads", "--only", "1B,") == 1
    assert kit.failed == {"workloads: Llama-3.2-1B, one stream"}
    assert kit.rows["workloads: Llama-3.2-1B, 16 streams of 512"].startswith("passed")


def test_other_answers_with_dependent_launch_fail_the_run(kit):
    kit.replace(workload='exec "$real" "${@/--dependent-launch/--quantization=fp8}"')
    assert kit.run("--toy", "--parts", "workloads", "--only", "8B( dependent launch)?, 8 prompts") == 1
    assert "answers differ" in kit.rows["workloads: Llama-3.1-8B dependent launch, 8 prompts of 2,048"]


def test_a_pytorch_that_fails_fails_the_run(kit):
    kit.replace()
    (kit.root / "torch.py").write_text("raise ImportError('no CUDA')")
    assert kit.run("--toy", "--parts", "pytorch", PYTHONPATH=kit.root) == 1
    assert kit.rows["pytorch: pytorch"] == "FAILED status 1: ImportError: no CUDA"


@pytest.mark.parametrize(
    ("racecheck", "status", "row"),
    [
        ("true", 0, "passed 1 test(s)"),
        ("echo '========= Error: Race reported'", 1, "FAILED Error: Race reported"),
        (f"echo '========= Error: Race reported'; {HANG}", 1, "FAILED Error: Race reported"),
        (HANG, 3, "unfinished out of time, after 1 tests passed"),
        ("echo '========= Device not supported'; exit 255", 3, "skipped Device not supported"),
    ],
)
def test_what_a_sanitizer_says_is_its_verdict(kit, racecheck, status, row):
    sanitizer = f"""echo '========= COMPUTE-SANITIZER'; "${{@: -1}}"
        if [[ $1 == --tool=racecheck ]]; then {racecheck}; fi
        echo '========= ERROR SUMMARY: 0 errors'"""
    write_script(kit.root / "bin/compute-sanitizer", sanitizer)
    kit.replace(test_one=PASSING_TEST)
    deadline = "5" if HANG in racecheck else "540"
    assert kit.run("--toy", "--parts", "sanitizers", "--deadline", deadline) == status
    assert kit.rows["sanitizers: racecheck, test_one"] == row
    assert kit.rows["sanitizers: synccheck, test_one"] == "passed 1 test(s)"


def test_sanitizers_that_run_out_of_time_after_other_parts_leave_the_verdict(kit):
    write_script(kit.root / "bin/compute-sanitizer", HANG)
    kit.replace(test_one=PASSING_TEST)
    assert kit.run("--toy", "--parts", "checks", "sanitizers", "--only", "^test_", "--deadline", "10") == 0
    assert kit.rows["sanitizers: memcheck, test_one"].startswith("unfinished")
    assert "as far as the sanitizers got" in kit.printed


def test_bfloat16_does_not_pass_for_float16(kit):
    only = ["--toy", "--parts", "serving", "--only", "float16"]
    assert kit.run(*only) == 0
    kit.replace(**{"sluice-worker": 'exec "$real" "$@" --dtype=bfloat16'})
    assert kit.run(*only) == 1
    assert kit.failed == {"serving: llama-float16, against transformers"}


@pytest.mark.parametrize("option", [("--only", "("), ("--scratch", "/dev/null/folder")])
def test_a_bad_option_is_refused(kit, option):
    assert kit.run("--toy", *option) == 2


def test_rows_are_saved_as_they_come_and_a_signal_ends_the_run_cleanly(kit):
    pid_file = kit.root / "pid"
    kit.replace(test_first=PASSING_TEST, test_scale=f"echo $$ >{pid_file}; {HANG}")
    process = kit.start("--toy", "--parts", "checks", "--only", "^test_")
    pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the last test to start"))
    assert kit.rows["checks: test_first"].startswith("passed")
    process.send_signal(signal.SIGTERM)
    assert kit.finish(process) == 3
    assert kit.rows["checks: test_scale"].startswith("unfinished interrupted")
    assert not Path(f"/proc/{pid}").exists()
