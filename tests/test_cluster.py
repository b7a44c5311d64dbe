"""A Ray cluster of two nodes and an S3 server, in a network namespace that has only loopback."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import (
    ROOT,
    assert_history_is_mirrored,
    background,
    bent_pair,
    command,
    isolating,
    kill,
    mlflow_runs,
    result_of,
    sets,
    until,
)
from ruamel.yaml import YAML

import raynot

RAY, HEAD = Path(sys.executable).with_name("ray"), "127.0.0.1:6379"
SMALL = {"data.rows": 5000, "networks.width": 32}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Network:
    """Runs commands where nothing but loopback can be reached."""

    def __init__(self, stack, home):
        self.stack, self.home = stack, home
        script = "ip link set lo up && echo && exec sleep infinity"
        holder = background(["unshare", "-rn", "sh", "-c", script], stdout=subprocess.PIPE)
        (holder := stack.enter_context(holder)).stdout.readline()
        self.inside = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--net",
            "--preserve-credentials",
        ]
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.env = {
            name: value for name, value in os.environ.items() if "proxy" not in name.lower()
        }
        self.env |= {
            "HOME": str(home),
            "PATH": f"{RAY.parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_health_check_period_ms": "500",  # A dead node is found sooner.
            "GLOO_SOCKET_IFNAME": "lo",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        }

    def start(self, *arguments, **options):
        options = QUIET | {"cwd": self.home} | options
        return self.stack.enter_context(
            background([*self.inside, *arguments], env=self.env, **options)
        )

    def run(self, *arguments):
        inside = [*self.inside, *map(str, arguments)]
        return subprocess.run(
            inside, env=self.env, cwd=self.home, capture_output=True, text=True, timeout=300
        )

    def listens(self, port):
        return self.run("bash", "-c", f": < /dev/tcp/127.0.0.1/{port}").returncode == 0

    def start_node(self, *flags, before=()):
        log = Path(tempfile.mkstemp(dir=self.home)[1])
        with log.open("w") as file:
            start = [RAY, "start", "--block", "--num-cpus=1", "--object-store-memory=300000000"]
            node = self.start(
                *before, *start, "--node-ip-address=127.0.0.1", *flags, stdout=file, stderr=file
            )
        until(lambda: "--block" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def submit(self, *arguments):
        options = ("--address", "http://127.0.0.1:8265", "--working-dir", self.home / "project")
        return self.run(RAY, "job", "submit", *options, "--", "raynot", *arguments)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with ExitStack() as stack:
        yield Network(stack, tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def head(network):
    for folder in ("jobs", "search_spaces"):
        shutil.copytree(ROOT / folder, network.home / "project" / folder)
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path.
        yield (head := network.start_node("--head", f"--temp-dir={short}"))
        kill(head)


@pytest.fixture(scope="module")
def node(network, head):
    """A second node, which cannot see the folder `private`."""
    (network.home / "private").mkdir()
    hiding = ("unshare", "-m", "sh", "-c", 'mount -t tmpfs none private && exec "$@"', "sh")
    return network.start_node(f"--address={HEAD}", before=hiding)


@isolating
def test_faults_are_named_before_the_first_step(network, node):
    np.save(network.home / "private/a.npy", np.random.default_rng(0).random((30, 8, 8)))
    images = ("--source", "private/a.npy", "--target", "private/a.npy")
    for changes, cause in [
        ({"cluster.address": "127.0.0.1:9"}, "127.0.0.1:9 (cluster.address)"),
        ({"cluster.address": HEAD, "cluster.workers": 3}, "cluster.workers is 3"),
        ({"cluster.address": HEAD}, "private/a.npy (data.source)"),
    ]:
        done = network.run(
            *command("train", *images, *sets(changes), "--out", "refused", "--dry-run")
        )
        assert done.returncode == 2, done.stderr
        assert cause in done.stderr
    assert "The node 127.0.0.1" in done.stderr
    assert not (network.home / "refused").exists()


@isolating
def test_apply_is_spread_with_ray_data(network, node, weak):
    np.save(network.home / "in.npy", x := bent_pair(600)[0])
    arguments = ("apply", weak.folder, "in.npy", "--draws", 2000, "--address", HEAD)
    done = network.run(*command(*arguments, "--out", "out.npy"))
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(
        np.load(network.home / "out.npy"), weak.model.sample(x, 2000), atol=1e-5
    )


@isolating
def test_a_run_finishes_through_a_killed_worker_and_a_removed_node(network, node):
    settings = SMALL | {
        "solver.steps": 1200,
        "checkpoints.every_seconds": 0.5,
        "cluster.address": HEAD,
    }
    out = network.home / "survivors/run"
    train = command("train", ROOT / "jobs/demo.yaml", *sets(settings), "--out", out)
    process = network.start(*train, stdout=subprocess.PIPE)

    def wait_for(words):
        assert any(words in line for line in process.stdout)
        known = set(out.glob("checkpoints/step-*"))
        until(lambda: set(out.glob("checkpoints/step-*")) - known)

    wait_for("step 0,")
    family = psutil.Process(node.pid).children(recursive=True)
    [worker] = (child for child in family if "RayTrainWorker" in " ".join(child.cmdline()))
    worker.kill()
    wait_for("with 2 workers.")
    kill(node)
    wait_for("with 1 worker.")
    process.communicate()
    assert process.returncode == 0
    assert result_of(out)["metrics"]["l2_uvp"] < 1
    assert [run.info.status for run in mlflow_runs(out.parent)[1]] == ["FINISHED"]
    assert_history_is_mirrored(out)


@isolating
def test_submitted_jobs_tell_their_true_end_and_their_results_outlive_the_cluster(network, head):
    short = SMALL | {"solver.steps": 100, "cluster.workers": 1}
    trained = network.submit("train", "jobs/demo.yaml", *sets(short))
    assert trained.returncode == 0, trained.stdout
    one_trial = sets({"trials": 1, "reruns": 1, "job.solver.steps": 20})
    swept = network.submit("sweep", "search_spaces/toy.yaml", *one_trial, "--out", "runs/swept")
    assert swept.returncode == 0, swept.stdout
    failed = network.submit("train", "jobs/demo.yaml", "--set", "solver.stpes=1")
    assert failed.returncode != 0
    assert "Did you mean solver.steps" in failed.stdout
    kill(head)
    runs = network.home / "runs"
    assert raynot.load(runs / "demo").mean([[0, 0]]).shape == (1, 2)
    assert (runs / "swept/trials.parquet").exists()
    assert [run.info.status for run in mlflow_runs(runs)[1]] == ["FINISHED"] * 3
    token = network.env["RAY_AUTH_TOKEN"]
    assert token not in trained.stdout + swept.stdout
    assert not any(token.encode() in f.read_bytes() for f in runs.rglob("*") if f.is_file())


ON_S3 = """
import sys, numpy, pytest, raynot
from raynot import storage
from raynot.run import lock
lock.BEAT_SECONDS = 0.2
def uri(name):
    return f"s3://bucket/{name}?scheme=http&endpoint_override=127.0.0.1:8333&region=us-east-1"
for name, path in zip("ab", sys.argv[1:]):
    storage.copy(storage.locate(path), storage.locate(uri(f"my data/{name}.csv")))
settings = {"solver.steps": 100, "checkpoints.every_seconds": 0.01}
job = (uri("my data/a.csv"), uri("my data/b.csv"), settings)

def interrupt(report):
    if report.step >= 40:
        with pytest.raises(raynot.InputError, match="in use"):
            raynot.fit(*job, out=uri("run"))
        raise KeyboardInterrupt
with pytest.raises(KeyboardInterrupt):
    raynot.fit(*job, out=uri("run"), watch=interrupt)
storage.write(storage.locate(uri("run/.raynot/lock")), b"what a killed process leaves")
reports = []
raynot.fit(*job, out=uri("run"), watch=reports.append)
assert reports[0].note.startswith("Resuming")
raynot.apply(raynot.load(uri("run/model")), uri("my data/a.csv"), uri("moved.npy"))
storage.copy(storage.locate(uri("moved.npy")), storage.locate("from-s3.npy"))
"""


@isolating
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS, as an S3 server")
def test_data_and_run_folders_on_s3(network, tables, fit, tmp_path):
    flags = ("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", f"-dir={tmp_path}")
    server = network.start(
        "weed", "server", "-s3", "-volume.max=50", "-master.volumeSizeLimitMB=16", *flags
    )
    until(lambda: network.listens(8333))
    network.run(
        "sh", "-c", "echo s3.bucket.create -name bucket | weed shell -master 127.0.0.1:9333"
    )
    network.env["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/mlflow.db"
    done = network.run(sys.executable, "-c", ON_S3, *tables)
    del network.env["MLFLOW_TRACKING_URI"]
    kill(server)
    assert done.returncode == 0, done.stderr
    local = fit(*tables, {"solver.steps": 100}).model.mean(tables[0])
    np.testing.assert_array_equal(np.load(network.home / "from-s3.npy"), local)
    client, [run] = mlflow_runs(tmp_path)
    assert "model/weights.safetensors" in {
        f.path for f in client.list_artifacts(run.info.run_id, "model")
    }


def test_cluster_yaml_follows_rays_schema_and_opens_no_port():
    code = "import sys, yaml; from ray.autoscaler._private import util; "
    code += "util.validate_config(util.prepare_config(yaml.safe_load(open(sys.argv[1]))))"
    subprocess.run([sys.executable, "-c", code, ROOT / "cluster.yaml"], check=True)
    config = YAML(typ="safe").load(ROOT / "cluster.yaml")
    assert config["provider"]["use_internal_ips"]
    assert all(
        kind["node_config"]["SecurityGroupIds"] for kind in config["available_node_types"].values()
    )
    commands = config["head_start_ray_commands"] + config["worker_start_ray_commands"]
    assert all("RAY_AUTH_MODE=token" in line for line in commands if "ray start" in line)
    assert "0.0.0.0" not in " ".join(commands)
