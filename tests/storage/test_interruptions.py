"""Wherever a level is stopped, the old result or the new one is there, whole.

A job runs in a forked process, where an audit hook sees every change to the disk just before it.
"""

import errno
import os
import random
import shutil
import signal
import sys
from itertools import count

import pytest

from bids_painpredict.cli.main import main
from tests.participant.builders import TinyStudy, write
from tests.storage.folders import litter, visible

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

TAKE_SPACE = ("open", "os.mkdir", "os.link", "os.symlink")
CHANGES = (*TAKE_SPACE, "os.rename", "os.remove", "os.rmdir")
USERS_FILES = (
    "participants.tsv",
    "group/backup/task-pain_desc-main_summary.tsv",
    "group/task-pain_desc-main_summary_annotated.xlsx",
    "group/figures/task-pain_desc-main_poster.svg",
    "sub-01/func/sub-01_task-pain_desc-mine_timeseries.tsv",
    "sub-01/figures/sub-01_sketch.svg",
)
OPTIONS = {
    "participant": ("--participant-label", "01", "--smoothing-fwhm", "6"),
    "group": ("--features", "regions", "--machine", "ridge"),
}


class Job:
    """A rerun with other options, on a copy of finished outputs."""

    def __init__(self, study, level):
        self.original, self.out = study.out, study.out.with_name(level)
        self.words = study.words("--nprocs", "1", *OPTIONS[level], level=level)
        self.words[1] = str(self.out)
        self.reset()
        self.old = visible(self.out)
        assert main(self.words) == 0
        self.new = visible(self.out)
        assert self.old != self.new
        self.steps = self.count_steps()

    def reset(self):
        shutil.rmtree(self.out, ignore_errors=True)
        shutil.copytree(self.original, self.out)

    def run(self, before_step, finally_=lambda: None):
        """The job's exit code. `before_step` gets each change's number and kind."""
        self.reset()
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        steps = count()
        # A shell starts background jobs with Ctrl-C ignored, and the tests may be one.
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def hook(event, arguments):
            writes = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if event in CHANGES and writes and str(arguments[0]).startswith(str(self.out)):
                before_step(next(steps), event, arguments[0])
            elif event == "os.symlink":
                before_step(next(steps), event, arguments[1])

        code = 1
        try:
            sys.addaudithook(hook)
            code = main(self.words)
            finally_()
        finally:
            os._exit(code)

    def count_steps(self):
        """Also looks at the folder before every step, as a kill there would leave it."""
        states, log = [], self.out.with_suffix(".log")

        def look(*_):
            now = visible(self.out)
            states.append("o" if now == self.old else "n" if now == self.new else "?")

        assert self.run(look, lambda: log.write_text("".join(states))) == 0
        self.states = log.read_text()
        return len(self.states)

    def points(self, seed, how_many):
        """Seeded steps from the whole job, and the two around the switch."""
        switch = self.states.index("n")
        return [switch - 1, switch, *random.Random(seed).sample(range(self.steps), how_many)]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = TinyStudy(tmp_path_factory.mktemp("interrupted"))
    for person in (1, 2, 3):
        study.add(f"sub-0{person}_task-pain", count=30)
    assert study.run() == 0
    assert main(study.words(level="group")) == 0
    for name in USERS_FILES:
        write(study.out / name, "mine")
    return study


@pytest.fixture(scope="module", params=["participant", "group"])
def job(request, finished):
    return Job(finished, request.param)


def test_every_instant_shows_the_old_result_or_the_new(job):
    assert job.steps > 80
    assert job.states.lstrip("o").strip("n") == ""
    assert all(job.new[name] == b"mine" for name in USERS_FILES)


def test_a_rerun_completes_a_killed_job_and_clears_up(job):
    for point in job.points(seed=1, how_many=3):

        def kill(step, *_, point=point):
            if step == point:
                os.kill(os.getpid(), signal.SIGKILL)

        assert job.run(kill) == -signal.SIGKILL
        assert visible(job.out) in (job.old, job.new)
        assert main(job.words) == 0
        assert (visible(job.out), litter(job.out)) == (job.new, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_job_that_is_told_to_end_clears_up_itself(job, number):
    for point in job.points(seed=number, how_many=1):

        def interrupt(step, *_, point=point):
            if step == point:
                signal.raise_signal(number)

        assert job.run(interrupt) == 128 + number
        assert visible(job.out) in (job.old, job.new)
        assert litter(job.out) == []


def test_a_disk_that_fills_at_any_step_costs_nothing(job):
    for point in job.points(seed=2, how_many=4):

        def fill(step, event, path, point=point):
            if step >= point and event in TAKE_SPACE and not os.path.lexists(path):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        code = job.run(fill)
        assert code in (0, 74)
        assert visible(job.out) in ([job.old, job.new] if code else [job.new])
        assert litter(job.out) == []


def test_a_disk_without_links_gets_the_same_result(job):
    def refuse_links(step, event, path):
        if event in ("os.link", "os.symlink"):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    assert job.run(refuse_links) == 0
    assert (visible(job.out), litter(job.out)) == (job.new, [])
