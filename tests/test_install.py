"""The package as others install it. Its dependencies come from this environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]


def wheel(source, tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    return next(tmp_path.glob("raynot-*.whl"))


def git_url(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *arguments], check=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(("package", "workers"), [(wheel, 2), (git_url, 1)])
def test_an_installed_copy_runs_the_demo(tmp_path, package, workers):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "raynot", source / "raynot")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    requirement = package(source, tmp_path)
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, requirement], check=True)
    shutil.rmtree(source)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = [sys.executable, "-c", "import raynot; print(raynot.__file__)"]
    assert subprocess.check_output(where, **outside).startswith(str(site))
    short = ["--set=solver.steps=200", f"--set=cluster.workers={workers}"]
    subprocess.check_output(
        [site / "bin/raynot", "train", ROOT / "jobs/demo.yaml", *short], **outside
    )
    assert json.loads((tmp_path / "runs/demo/result.json").read_text())["metrics"]["l2_uvp"] < 2
