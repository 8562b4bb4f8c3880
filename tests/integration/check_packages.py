"""`make package-check`. It compiles twice, so `make test` leaves it out. The tarball and the clone hold the
last commit."""

import os

import pytest

from support.installation import ROOT, check_runs_a_job, head_commit, make, output_of


@pytest.fixture
def check(model_dir, kafka, redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda prefix, config: check_runs_a_job(prefix, config, model_dir, kafka, redis, tmp_path)


def install_and_check(source, prefix, check):
    make(f"--jobs={os.cpu_count()}", "install", "BUILD=build", f"PREFIX={prefix}", cwd=source)
    source.rename(source.with_name("moved"))
    assert f"(commit {head_commit()})" in output_of(prefix / "bin/sluice-worker", "--version")
    check(prefix, prefix / "etc/sluice/worker.json")


def newest(folder, pattern):
    return max(folder.glob(pattern), key=os.path.getmtime)


def test_the_tarball(build, tmp_path, check):
    make("dist", f"BUILD={os.path.relpath(build, ROOT)}")
    tarball = newest(build, "sluice-*.tar.gz")
    output_of("tar", "--extract", "--file", tarball, cwd=tmp_path)
    install_and_check(tmp_path / tarball.name.removesuffix(".tar.gz"), tmp_path / "prefix", check)


def test_a_clone(tmp_path, check):
    output_of("git", "clone", ROOT.as_uri(), tmp_path / "clone")
    install_and_check(tmp_path / "clone", tmp_path / "prefix", check)


def test_the_debian_package(build, tmp_path, check):
    make("deb", f"BUILD={os.path.relpath(build, ROOT)}")
    package = newest(build, "sluice_*.deb")
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert "librdkafka1 (>=" in depends and "lapack" not in depends
    assert "liblapacke" in output_of("dpkg-deb", "--field", package, "Recommends")
    output_of("dpkg-checkbuilddeps", "-d", depends.strip(), "/dev/null")

    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = [
        "dpkg",
        f"--root={root}",
        "--log=/dev/null",
        "--force-not-root,script-chrootless,depends,bad-path",
    ]
    output_of(*dpkg, "--install", package)
    assert output_of(*dpkg, "--verify", "sluice") == ""
    check(root / "usr", root / "etc/sluice/worker.json")
    output_of(*dpkg, "--purge", "sluice")
    assert [path.name for path in root.iterdir()] == ["var"]
