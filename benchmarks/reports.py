"""What each page adds to its command, and its size, printed as Markdown rows.

    python -m benchmarks.reports [demo] [runs] [contrast] [maps] [500]

A command's first page also loads matplotlib and nilearn; the other pages do not.
500 people take minutes to simulate, so that case runs only if it is named.
"""

import subprocess
import sys

from benchmarks.common import command, extracted, heading, row
from bids_painpredict.simulation import Scenario

# The command has imported its level by the time that it writes a page.
TIME_A_PAGE = """
import sys, time
from pathlib import Path
import bids_painpredict.workflows.group, bids_painpredict.workflows.participant
from bids_painpredict.outputs.results import Results
out, name = Path(sys.argv[1]), sys.argv[2]

def write():
    start = time.process_time()
    if name.startswith("sub-"):
        from bids_painpredict.report.participant import write_participant_report
        page = write_participant_report(out, name)
    else:
        from bids_painpredict.report.group import write_group_report
        page = write_group_report(Results(out, "pain", name))
    return time.process_time() - start, page.stat().st_size

(first, size), (again, _) = write(), min(write(), write())
from bids_painpredict.report.canvas import FORMATS
del FORMATS["pdf"], FORMATS["png"]
print(first, again, min(write(), write())[0], size)
"""
ALL_MAPS = ("--maps", "weights", "regions", "searchlight", "glm", "--searchlight-radius", 10)


def time_page(title, out, name):
    printed = subprocess.check_output([sys.executable, "-c", TIME_A_PAGE, out, name], text=True)
    first, again, svg_alone, size = map(float, printed.split())
    row(title, f"{first:.1f}", f"{again:.1f}", f"{again / svg_alone:.1f}x", f"{size / 1e6:.1f}")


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


def contrast():
    drug = Scenario(
        people=16, sessions=2, relief=0.4, design="trials", tr=2.0, volumes=150, voxel_mm=8.0
    )
    options = "--contrast", "ses=2,1", "--stimulus-column", "temperature", "--features", "regions"
    group_page("a contrast in 16 people", *extracted(drug, on_own_grid=True), *options)


def cohort(people, title, *options):
    bids, out = extracted(Scenario(people=people, voxel_mm=8.0), on_own_grid=True)
    group_page(title, bids, out, *options)


CASES = {
    "demo": demo,
    "runs": runs,
    "contrast": contrast,
    "maps": lambda: cohort(70, "70 people with all maps", *ALL_MAPS),
    "500": lambda: cohort(500, "500 people"),
}

if __name__ == "__main__":
    heading(
        "Page (simulated data)",
        "First page (CPU s)",
        "Each further page",
        "Cost with PDF and PNG",
        "Size (MB)",
    )
    for case in sys.argv[1:] or list(CASES)[:-1]:
        CASES[case]()
