"""Jobs that meet in one output folder, and jobs that run out of memory or are killed."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.common import ROOT
from bids_painpredict.cli.main import main, parse
from bids_painpredict.outputs.cohort import holding_runs
from bids_painpredict.outputs.results import Results
from bids_painpredict.outputs.staging import staging, sweep
from bids_painpredict.outputs.writing import write_text
from bids_painpredict.workflows import group_level
from tests.storage.folders import litter, visible


def test_racing_analyses_of_one_label_never_mix(tmp_path):
    results = Results(tmp_path, "pain", "main")

    def analyse(job):
        with results.replacing() as new:
            for name in ("summary.tsv", "metrics.tsv", f"only{job}.tsv"):
                write_text(new.path(name), str(job))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(analyse, range(8)))
    texts = [path.read_text() for path in tmp_path.glob("group/*.tsv")]
    assert (len(texts), len(set(texts)), litter(tmp_path)) == (3, 1, [])


def test_a_sweep_leaves_a_living_job_alone(tmp_path):
    with staging(tmp_path, "result") as stage:
        write_text(stage.root / "file", "new")
        sweep(tmp_path)
        stage.commit()
    assert visible(tmp_path) == {"file": b"new"}


def test_a_participant_rerun_waits_for_the_group_level(study):
    study.add_parcels()
    assert study.run() == 0
    before = visible(study.out)
    rerun = threading.Thread(target=study.run, args=("--lag", "0"))
    with holding_runs(parse(study.words(level="group"))[1]):
        rerun.start()
        while rerun.is_alive() and not list(study.out.glob(".staging-*/*/new/*/*/*_status.json")):
            time.sleep(0.02)
        rerun.join(0.2)
        assert rerun.is_alive()
        assert visible(study.out) == before
    rerun.join()
    assert visible(study.out) != before


def test_running_out_of_memory_is_a_message(study, monkeypatch, capsys):
    def exhaust(settings):
        raise MemoryError

    monkeypatch.setattr(group_level, "run_group", exhaust)
    assert main(study.words(level="group")) == 65
    assert "Out of memory" in capsys.readouterr().err


WORKERS = """
import os, sys, time
from bids_painpredict import parallel
from bids_painpredict.errors import UserError
from bids_painpredict.settings import Execution

def work(_, job):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(100)

parallel.usable_cpus = lambda _: 2
try:
    list(parallel.run_jobs(work, None, [1, 2], Execution(), "", sys.argv[1]))
except UserError as error:
    print(error)
"""


@pytest.mark.parametrize("pool", ["forks", "processes"])
@pytest.mark.parametrize("victim", ["parent", "worker"])
def test_a_kill_leaves_no_worker_and_no_traceback(victim, pool):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WORKERS, pool], **pipes) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        os.kill(parent.pid if victim == "parent" else workers[0], signal.SIGKILL)
        # The pipes stay open for as long as any worker lives.
        message, errors = parent.communicate(timeout=60)
    assert "Traceback" not in errors
    assert ("want of memory" in message) == (victim == "worker")


POOLS = """
import multiprocessing
from bids_painpredict import analyse, parallel
from bids_painpredict.settings import Execution
from tests.studies import TRIALS, study_of

forked, in_forks = [], parallel._in_forks
parallel._in_forks = lambda work, *rest: forked.append(work.__name__) or in_forks(work, *rest)
parallel.usable_cpus = lambda requested: requested
parallel.MANY_JOBS_PER_FORK, parallel.MIN_SECONDS_FOR_FORKS = 2, 0
study = study_of(TRIALS, people=9, runs=1, volumes=120)
one, two = (analyse(study, features="clusters", n_permutations=33, nprocs=n) for n in (1, 2))
assert one.summary.equals(two.summary)
assert set(forked) == {"_validate_fold", "_validate_alike", "_refit"}, forked

try:
    list(parallel.run_jobs(divmod, 1, [1, 0, 2], Execution(2), "", "forks"))
except ZeroDivisionError:
    print(multiprocessing.active_children())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")
def test_forks_change_no_result_and_end_with_a_failed_job():
    """In a process of its own, since one with other threads does not fork."""
    result = subprocess.run([sys.executable, "-c", POOLS], capture_output=True, text=True, cwd=ROOT)
    assert (result.stdout, result.returncode) == ("[]\n", 0), result.stderr
