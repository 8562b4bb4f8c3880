"""The build's own rules, on a tree of a few lines."""

import shutil
import subprocess

import pytest

from support.installation import ROOT


@pytest.fixture
def tree(tmp_path):
    for name in ("make", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("common/base/a.c", "common/base/a.h", "kernels/cpu/cpu.h", "worker/engine/engine.h"):
        write(tmp_path / name, "extern int a;\n")
    write(tmp_path / "producer-tools/command.h", '#include "base/a.h"\n')
    return tmp_path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def build_library(tree, flags="-O0"):
    command = ["make", "--jobs=1", "BUILD=build", f"CFLAGS={flags}", "build/libcommon.a"]
    return subprocess.run(command, cwd=tree, capture_output=True, text=True)


def test_an_object_is_rebuilt_when_its_flags_change(tree):
    builds = [build_library(tree, flags) for flags in ("-O0", "-O0", "-O1", "-O1 -Werror", "-O0")]
    assert [build.returncode for build in builds] == [0] * 5
    assert ["common/base/a.c" in build.stdout for build in builds] == [True, False, True, False, True]


@pytest.mark.parametrize(
    ("source", "header", "reason"),
    [
        ("common/base/b.h", "engine/engine.h", "common/base may not include worker/engine/engine.h"),
        ("producer-tools/send/b.h", "worker/engine/engine.h", "producer-tools may not include worker/"),
        ("worker/engine/b.h", "kernels/cpu/cpu.h", "worker/engine may not include kernels/cpu/cpu.h"),
        ("common/base/b.h", "../../worker/engine/engine.h", "is no header of the product"),
        ("worker/new/b.h", "base/a.h", "its folder has no row"),
    ],
)
def test_an_include_that_points_the_wrong_way_is_refused(tree, source, header, reason):
    write(tree / source, f'#include "{header}"\n')
    build = build_library(tree)
    assert build.returncode != 0
    assert f"{source}:1: error: " in build.stderr and reason in build.stderr
