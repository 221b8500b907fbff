"""What each page adds to its command, and its size, printed as Markdown rows.

    python -m benchmarks.reports [demo] [runs] [maps] [70] [500]

The seconds are those of a command's first page, so they include loading matplotlib.
"""

import subprocess
import sys

from benchmarks.common import command, extracted, heading, row
from bids_painpredict.simulation import Scenario

# The command has imported its level by the time that it writes a page.
TIME_A_PAGE = """
import sys, time
from pathlib import Path
import bids_painpredict.workflows.analysis, bids_painpredict.workflows.extraction
from bids_painpredict.outputs.results import Results
out, name = Path(sys.argv[1]), sys.argv[2]
start = time.perf_counter()
if name.startswith("sub-"):
    from bids_painpredict.report.participant import write_participant_report
    page = write_participant_report(out, name)
else:
    from bids_painpredict.report.group import write_group_report
    page = write_group_report(Results(out, "pain", name))
print(time.perf_counter() - start, page.stat().st_size)
"""
ALL_MAPS = ("--maps", "weights", "regions", "searchlight", "glm", "--searchlight-radius", 10)


def time_page(title, out, name):
    words = [sys.executable, "-c", TIME_A_PAGE, out, name]
    repeats = [subprocess.check_output(words, text=True).split() for _ in range(3)]
    seconds, size = sorted(tuple(map(float, repeat)) for repeat in repeats)[1]
    row(title, f"{seconds:.1f}", f"{size / 1e6:.1f}")


def group_page(title, bids, out, *options):
    command(bids, out, "group", "--analysis-label", "report", *options)
    time_page(f"Group, {title}", out, "report")


def demo():
    bids, out = extracted(Scenario())
    time_page("Participant, the demo", out, "sub-01")
    group_page("the demo", bids, out, "--features", "clusters", "own-clusters")


def runs():
    out = extracted(Scenario(people=1, runs=9, volumes=100))[1]
    time_page("Participant, 9 runs", out, "sub-01")


def cohort(people, title, *options):
    bids, out = extracted(Scenario(people=people, voxel_mm=8.0), on_own_grid=True)
    group_page(title, bids, out, *options)


CASES = {
    "demo": demo,
    "runs": runs,
    "70": lambda: cohort(70, "70 people"),
    "maps": lambda: cohort(70, "70 people with all maps", *ALL_MAPS),
    "500": lambda: cohort(500, "500 people"),
}

if __name__ == "__main__":
    heading("Page (simulated data)", "Seconds added", "Size (MB)")
    for case in sys.argv[1:] or CASES:
        CASES[case]()
