"""Where the group level runs, and what befalls it there, never changes a result."""

import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from distributed import Client

from bids_painpredict import parallel
from bids_painpredict.cli.main import main
from bids_painpredict.evaluation import inference
from bids_painpredict.outputs.results import Checkpoint
from tests.deployment.support import tables

# Under each of two nulls, the clusters have three pairs of permutations, and the regions one batch.
SAVES = [*range(1, 7), 1, 2]


class Cluster:
    """A scheduler and its workers, each a process of its own on loopback."""

    def __init__(self, stack, folder):
        self.stack, self.folder, self.workers = stack, folder, {}
        self.file = folder / "scheduler.json"
        self.scheduler = self._start("dask_scheduler", "--port", "0")

    def _start(self, program, *options):
        command = [sys.executable, "-m", f"distributed.cli.{program}", *options, "--no-dashboard"]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen([*command, "--scheduler-file", self.file], cwd=self.folder)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def add_worker(self, name):
        options = ["--name", name, "--nthreads", "2", "--no-nanny", "--local-directory", "."]
        self.workers[name] = self._start("dask_worker", *options)

    def connect(self):
        while not self.file.exists():
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        client = Client(scheduler_file=self.file, set_as_default=False)
        self.client = self.stack.enter_context(client)
        self.client.wait_for_workers(len(self.workers), timeout=120)
        self.option = f"--dask-scheduler={client.scheduler.address}"

    def kill_busiest_worker(self):
        """Results stay on their worker until they are fetched, so this always loses work."""
        held, running = self.client.has_what(), self.client.processing()
        address = max(held, key=lambda worker: len(held[worker]) + len(running[worker]))
        self.workers.pop(self.client.scheduler_info()["workers"][address]["name"]).kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("cluster"))
        cluster.add_worker("first")
        cluster.add_worker("second")
        cluster.connect()
        yield cluster


@pytest.fixture(scope="module")
def group(study):
    def group(output, *options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(inference, "MAX_SEPARATE", 2)
            patch.setattr(inference, "MAX_REFITS_IN_THREADS", 0)
            refits = "--features", "clusters", "regions", "--n-permutations=6"
            return main([study, output, "group", *refits, "--no-report", *options])

    return group


@pytest.fixture(scope="module")
def expected(group, serial, tmp_path_factory):
    output = shutil.copytree(serial, tmp_path_factory.mktemp("expected") / "output")
    assert group(output, "--nprocs=1") == 0
    return tables(output)


@pytest.fixture
def output(serial, tmp_path):
    return shutil.copytree(serial, tmp_path / "output", ignore=shutil.ignore_patterns("group"))


@pytest.fixture
def after_jobs(monkeypatch, expected):
    """Call an action once so many permutation jobs are saved. Returns the list of saves."""

    def arrange(count, action):
        saves, save = [], Checkpoint.save

        def save_and_act(checkpoint, finished):
            save(checkpoint, finished)
            saves.append(len(finished))
            if len(saves) == count:
                action()

        monkeypatch.setattr(Checkpoint, "save", save_and_act)
        return saves

    return arrange


def test_an_interrupted_run_resumes_to_the_same_result(group, output, expected, after_jobs):
    def interrupt():
        raise KeyboardInterrupt

    saves = after_jobs(4, interrupt)
    assert group(output, "--nprocs=1") == 130
    assert not list(output.glob("group/*_summary.tsv"))
    assert group(output, "--nprocs=1") == 0
    assert saves == SAVES
    assert tables(output) == expected


def test_results_do_not_depend_on_nprocs(group, output, expected):
    assert group(output, "--nprocs=2") == 0
    assert tables(output) == expected


def test_a_cluster_gives_the_same_results(group, output, expected, cluster):
    cluster.client.get_task_stream()  # the scheduler records from the first request on
    assert group(output, cluster.option) == 0
    assert tables(output) == expected
    assert len(cluster.client.get_task_stream()) > len(SAVES)


@pytest.mark.studies
def test_a_cluster_gives_the_same_maps(study, output, cluster):
    def maps(*options):
        kinds = "--maps", "weights", "regions", "searchlight", "glm"
        assert main([study, output, "group", "--no-report", *kinds, *options]) == 0
        return tables(output), {p.name: p.read_bytes() for p in output.glob("group/*.nii.gz")}

    assert maps(cluster.option) == maps("--nprocs=1")


def test_a_killed_worker_changes_nothing(group, output, expected, cluster, after_jobs):
    after_jobs(1, cluster.kill_busiest_worker)
    assert group(output, cluster.option) == 0
    assert len(cluster.workers) == 1
    assert tables(output) == expected


def test_workers_must_have_the_same_version(group, output, cluster, monkeypatch, capsys):
    monkeypatch.setattr(parallel, "__version__", "0.0.1")
    assert group(output, cluster.option) == 64
    assert "same environment" in capsys.readouterr().err


def test_workers_must_see_the_output(group, output, cluster, monkeypatch, capsys):
    connect = parallel._connect

    def lose_the_voxels_and_connect(address):
        for path in output.rglob("*_voxels.npy"):
            path.unlink()
        return connect(address)

    monkeypatch.setattr(parallel, "_connect", lose_the_voxels_and_connect)
    assert group(output, cluster.option) == 66
    assert "Every worker must see OUTPUT_DIR" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1:port", "is no address"), ("tls://127.0.0.1:8786", "needs keys")],
)
def test_a_faulty_address_gets_a_message(group, output, address, message, capsys):
    assert group(output, f"--dask-scheduler={address}") == 64
    assert message in capsys.readouterr().err


# Last, since it ends the cluster.
def test_a_lost_scheduler_is_named(group, output, cluster, after_jobs, monkeypatch, capsys):
    def end_the_scheduler():
        cluster.client.close()
        cluster.scheduler.kill()
        cluster.scheduler.wait()

    monkeypatch.setattr(parallel, "DASK_TIMEOUT", 2)
    after_jobs(1, end_the_scheduler)
    assert group(output, cluster.option) == 69
    assert "went away" in capsys.readouterr().err
    assert group(output, cluster.option) == 64
    assert "No Dask scheduler answers" in capsys.readouterr().err
