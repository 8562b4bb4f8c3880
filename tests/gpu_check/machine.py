"""The first part: what this machine has. It also finds cuBLASLt for the others."""

import importlib.metadata
import os
import platform
import re
import shutil
import sys
import time
from pathlib import Path

from gpu_check.kit import CORES
from gpu_check.verdicts import Failed

GPU_FACTS = "name,memory.total,memory.used,driver_version,power.limit,clocks.max.sm,persistence_mode"
GPU_STATE = "timestamp,memory.used,utilization.gpu,clocks.sm,clocks.mem,power.draw,temperature.gpu"
PACKAGES = ["torch", "transformers"]


def toolkits():
    nvcc = shutil.which("nvcc")
    homes = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    return [Path(home) for home in homes if home]


def library_folders():
    """Where cuBLASLt may be, the user's choice first. NVIDIA's Python packages have two layouts."""
    named = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    installed = [home / name for home in toolkits() for name in ("lib64", "lib")]
    packaged = [folder for path in sys.path for folder in sorted(Path(path).glob("nvidia/*/lib"))]
    system = [Path(f"/usr/lib/{platform.machine()}-linux-gnu"), Path("/usr/lib64")]
    return named + installed + packaged + system


def available_memory_bytes():
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) << 10


def version_of(package):
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


class Machine:
    def __init__(self, kit):
        self.kit = kit

    def run(self):
        # Every later part needs these, however slowly a cold machine answers.
        self.kit.deadline = max(self.kit.deadline, time.monotonic() + self.kit.options.patience)
        facts = {"host": self.describe_host, "build": self.describe_build}
        if self.kit.options.toy:
            facts["GPU"] = lambda: "none: the emulator at toy sizes, so no figure means anything"
        else:
            facts |= {"cuBLASLt": self.find_cublas, "GPU": self.describe_gpu}
        for name, find in facts.items():
            with self.kit.report.row(name) as row:
                row.detail = find()

    def describe_host(self):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        facts = [
            f"{CORES} cores of {processor[1] if processor else platform.machine()}",
            f"{available_memory_bytes() >> 30} GiB of memory and "
            f"{shutil.disk_usage(self.kit.scratch).free >> 30} GiB of disk free",
            f"Linux {platform.release()}",
            os.confstr("CS_GNU_LIBC_VERSION"),
            f"Python {platform.python_version()}",
            *map(version_of, PACKAGES),
        ]
        return ", ".join(facts)

    def describe_build(self):
        """If this machine's C or C++ runtime is too old for the programs, the loader says so here."""
        return self.kit.start_ours("sluice-worker", "--version").output()[0]

    def find_cublas(self):
        name = re.search(rb"libcublasLt\.so\.\d+", (self.kit.programs / "workload").read_bytes())[0].decode()
        for folder in library_folders():
            if (folder / name).exists():
                self.kit.cublas_folder = folder
                return str((folder / name).resolve())
        raise Failed(f"no {name} in LD_LIBRARY_PATH, CUDA_HOME, the toolkit or Python's packages")

    def describe_gpu(self):
        tool = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path="/usr/local/nvidia/bin")
        if not tool:
            raise Failed("there is no nvidia-smi, so probably no driver; --toy needs none")
        # For the log, until the run ends. Without persistence mode, this also keeps the driver from shutting
        # the GPU down between programs, which would add seconds to the start of each.
        self.kit.start(tool, f"--query-gpu={GPU_STATE}", "--format=csv", "--loop=2")
        gpus = self.kit.start(tool, f"--query-gpu={GPU_FACTS}", "--format=csv,noheader").output()
        facts = ", ".join(map(" ".join, zip(GPU_FACTS.split(","), gpus[0].split(", "), strict=False)))
        return facts + (f"; the first of {len(gpus)}" if len(gpus) > 1 else "")
