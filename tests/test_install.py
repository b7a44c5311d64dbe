"""The package as others install it. Its dependencies come from this environment."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, isolating, mlflow_runs, result_of, sets

PIP = [sys.executable, "-m", "pip", "--quiet"]


def wheel(source, tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    return next(tmp_path.glob("raynot-*.whl"))


def git_url(source, tmp_path):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *arguments], check=True)
    return f"git+{source.as_uri()}"


def run_demo(tmp_path, package, settings, before=()):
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
    demo = [site / "bin/raynot", "train", ROOT / "jobs/demo.yaml", *sets(settings)]
    subprocess.run([*before, *demo], check=True, **outside)
    return result_of(tmp_path / "runs/demo")


@pytest.mark.slow
def test_the_demo_runs_from_a_git_url(tmp_path):
    saved = run_demo(tmp_path, git_url, {"solver.steps": 200, "cluster.workers": 1})
    assert saved["metrics"]["l2_uvp"] < 2


def is_loopback(address):
    return ipaddress.ip_address(address.strip("[]").removeprefix("::ffff:")).is_loopback


@isolating
def test_the_demo_from_a_wheel_is_one_mlflow_run_and_stays_on_loopback(tmp_path):
    """In a network namespace, so that a call outward would be seen and yet reach nobody."""
    trace = tmp_path / "trace"
    calls = "trace=listen,connect,sendto,sendmsg,sendmmsg"
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    watched = ["strace", "-f", "-qq", "-yy", "--seccomp-bpf", "-s0", "-e", calls, "-o", trace]
    saved = run_demo(tmp_path, wheel, {"solver.steps": 300}, before=[*isolated, *watched])
    assert saved["metrics"]["l2_uvp"] < 1
    [run] = mlflow_runs(tmp_path / "runs")[1]
    assert (run.info.run_id, run.info.status) == (saved["mlflow_run_id"], "FINISHED")

    text = trace.read_text()
    listeners = re.findall(r"listen\(\d+<TCP(?:v6)?:\[(.+?):\d+\]>", text)
    called = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.+?)"', text)
    assert len(listeners) > 3
    assert called
    assert {address for address in listeners + called if not is_loopback(address)} == set()
    assert "htons(53)" not in text
